// Whether a sound manifest can run on a device.
#include "bundle/spirv.h"
#include "device/device.h"

enum { UNIFORM_BINDINGS = 12, UNIFORM_BYTES = 1 << 14 }; // what every device has

// What is bounded alike on every device.
typedef struct {
    uint64_t addresses, uniforms, uniform_bytes;
} other_demands;

// The most that anything in the manifest needs of each limit.
static rf_limits demands(const rf_manifest *manifest, other_demands *others) {
    rf_limits most = {
        .invocations = manifest->requirements.invocations,
        .shared_bytes = manifest->requirements.shared_bytes,
        .loop_trips = manifest->requirements.loop_trips,
    };
    for (size_t i = 0; i < manifest->shader_count; i++) {
        const rf_shader *shader = &manifest->shaders[i];
        most.invocations = rf_max(most.invocations, rf_spirv_invocations(shader));
        if (shader->subgroup_size)
            most.subgroups = rf_max(most.subgroups, rf_spirv_invocations(shader) / shader->subgroup_size);
    }
    for (size_t i = 0; i < manifest->buffer_count; i++)
        most.allocation_bytes = rf_max(most.allocation_bytes, manifest->buffers[i].bytes);
    for (size_t i = 0; i < manifest->dispatch_count; i++) {
        const rf_dispatch *dispatch = &manifest->dispatches[i];
        rf_binding_counts counts = rf_count_bindings(dispatch);
        most.storage_bindings = rf_max(most.storage_bindings, counts.storage);
        most.texel_bindings = rf_max(most.texel_bindings, counts.texel);
        others->addresses = rf_max(others->addresses, counts.address);
        others->uniforms = rf_max(others->uniforms, counts.uniform);
        for (int axis = 0; axis < 3; axis++)
            most.workgroups_per_axis = rf_max(most.workgroups_per_axis, dispatch->workgroups[axis]);
        for (size_t j = 0; j < dispatch->binding_count; j++) {
            const rf_binding *binding = &dispatch->bindings[j];
            if (binding->view == RF_STORAGE)
                most.binding_bytes = rf_max(most.binding_bytes, binding->bytes);
            else if (binding->view == RF_UNIFORM)
                others->uniform_bytes = rf_max(others->uniform_bytes, binding->bytes);
            else if (rf_is_texel(binding->view))
                most.texel_elements =
                    rf_max(most.texel_elements, binding->bytes / rf_element_bytes(binding->view));
        }
    }
    return most;
}

// These add a line to the error for what is lacking.
static bool within(rf_error *error, uint64_t needed, uint64_t allowed, const char *what) {
    return needed <= allowed ||
           rf_explain(error, "\n  it needs %" PRIu64 " %s, and the device allows %" PRIu64, needed, what,
                      allowed);
}

static bool has(rf_error *error, const rf_info *info, const char *feature) {
    if (!rf_is_known_feature(feature))
        return rf_explain(error, "\n  it needs the feature %.100s, which only a newer runner may know",
                          feature);
    return rf_info_has(info, feature) ||
           rf_explain(error, "\n  it needs the feature %.100s, which the device lacks", feature);
}

static bool has_matrix(rf_error *error, const rf_info *info, const rf_matrix_shape *shape) {
    return rf_info_has_matrix(info, shape) ||
           rf_explain(error,
                      "\n  it needs cooperative matrices of %" PRIu64 "x%" PRIu64 "x%" PRIu64
                      ", %.20s into %.20s, which the device lacks",
                      shape->m, shape->n, shape->k, shape->operands, shape->accumulator);
}

static bool has_subgroups(rf_error *error, const rf_info *info, const rf_manifest *manifest) {
    for (size_t i = 0; i < manifest->shader_count; i++) {
        uint64_t size = manifest->shaders[i].subgroup_size;
        if (!size || (!(size & (size - 1)) && size & info->subgroup_sizes))
            continue;
        rf_explain(error, "\n  it needs subgroups of %" PRIu64 ", and the device has %s", size,
                   info->subgroup_sizes ? "subgroups" : "no dependable subgroups");
        for (uint32_t each = 1; each <= RF_LARGEST_SUBGROUP; each *= 2)
            if (info->subgroup_sizes & each)
                rf_explain(error, " %s %" PRIu32, info->subgroup_sizes & (each - 1) ? "or" : "of", each);
        return false;
    }
    return true;
}

bool rf_meets_requirements(const rf_info *info, const rf_manifest *manifest, rf_error *refusal) {
    const rf_limits *allowed = &info->limits;
    other_demands others = {0};
    const rf_limits needed = demands(manifest, &others);

    bool met = true;
    for (size_t i = 0; i < manifest->requirements.feature_count; i++)
        met &= has(refusal, info, manifest->requirements.features[i]);
    met = met && (!others.addresses || has(refusal, info, "device_address")); // it is usually listed too
    for (size_t i = 0; i < manifest->requirements.matrix_count; i++)
        met &= has_matrix(refusal, info, &manifest->requirements.matrices[i]);
    if (manifest->requirements.unknown)
        met = rf_explain(refusal, "\n  it requires \"%.100s\", which only a newer runner may know",
                         manifest->requirements.unknown);
    met &= has_subgroups(refusal, info, manifest);
    met &= !allowed->subgroups ||
           within(refusal, needed.subgroups, allowed->subgroups, "subgroups in a workgroup");
    met &= within(refusal, needed.invocations, allowed->invocations, "invocations in a workgroup");
    met &= within(refusal, needed.shared_bytes, allowed->shared_bytes, "bytes of shared memory");
    met &= !allowed->loop_trips || within(refusal, needed.loop_trips, allowed->loop_trips, "loop trips");
    met &= within(refusal, needed.allocation_bytes, allowed->allocation_bytes, "bytes in one allocation");
    met &=
        within(refusal, needed.workgroups_per_axis, allowed->workgroups_per_axis, "workgroups on one axis");
    met &= within(refusal, needed.storage_bindings, allowed->storage_bindings, "storage bindings");
    met &= within(refusal, needed.texel_bindings, allowed->texel_bindings, "texel bindings");
    met &= within(refusal, others.addresses, RF_MOST_ADDRESSES, "device addresses");
    met &= within(refusal, needed.binding_bytes, allowed->binding_bytes, "bytes in one binding");
    met &= within(refusal, needed.texel_elements, allowed->texel_elements, "texels in one binding");
    met &= within(refusal, others.uniforms, UNIFORM_BINDINGS, "uniform bindings");
    met &= within(refusal, others.uniform_bytes, UNIFORM_BYTES, "bytes in one uniform binding");
    return met;
}
