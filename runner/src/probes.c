// What a driver does not state or may state wrongly, found by running the shaders that
// ridgefuse/runtime/probes.py runs.
#include "probes.h"

#include "bundle/spirv.h"
#include "loading.h"

static const uint32_t LOOP[] = {
#include "probe_loop.inc"
};
static const uint32_t SUBGROUP[] = {
#include "probe_subgroup.inc"
};
static const uint32_t SHUFFLE[] = {
#include "probe_shuffle.inc"
};
static const uint32_t MATRIX_FLOAT16[] = {
#include "probe_matrix_float16.inc"
};
static const uint32_t MATRIX_INT8[] = {
#include "probe_matrix_int8.inc"
};
#define PROBE(code, subgroup_size) ((rf_shader){"probe", subgroup_size, code, sizeof code})

enum {
    SAFE_TRIPS = 65535,   // the one cap that is known, within which any plan for an unknown device stays
    MOST_TRIPS = 1 << 20, // a loop that makes these has no cap. One lane of a GPU needs tens of milliseconds.
    INVOCATIONS = 128,    // the probes' workgroup
    FIRST_EXTENT = 1001,  // as in probe_matrix.glsl
};

// Runs one workgroup that changes `words` in place.
static bool run(rf_device *device, rf_shader shader, void *words, size_t bytes, rf_error *error) {
    rf_buffer buffer = {.role = RF_INPUT, .bytes = bytes};
    rf_binding binding = {.bytes = bytes, .view = RF_STORAGE};
    rf_dispatch dispatch = {.name = shader.name,
                            .binding_count = 1,
                            .bindings = &binding,
                            .workgroups = {1, 1, 1},
                            .pieces = 1,
                            .indirect = RF_NONE};
    uint64_t count = bytes / 4, fixed = RF_NONE;
    rf_port port = {"words", rf_type_named("int32"), rf_type_named("int32"), 1, &count, &fixed, 0};
    const rf_stored_plan plan = {.manifest = {
                                     .buffer_count = 1,
                                     .buffers = &buffer,
                                     .shader_count = 1,
                                     .shaders = &shader,
                                     .dispatch_count = 1,
                                     .dispatches = &dispatch,
                                     .sizes = RF_NONE,
                                     .inputs = {1, &port},
                                     .outputs = {1, &port},
                                 }};
    rf_pool temporary = {0};
    rf_contents contents = {0};
    const void *input = words;
    rf_model *model = rf_list_tensors(&contents, &plan, 1, &temporary, error)
                          ? rf_model_make(device, &contents, &plan, 1, NULL, error)
                          : NULL;
    bool done = model && rf_model_run(model, &input, &words, error);
    rf_model_close(model);
    rf_pool_free(&temporary);
    return done;
}

static bool probe_loops(rf_device *device, uint64_t trips, rf_error *error) {
    trips = rf_min(trips, MOST_TRIPS);
    if (trips <= rf_max(SAFE_TRIPS, device->probed_trips))
        return true;
    struct {
        uint32_t wanted, made, state;
    } words = {(uint32_t)trips, 0, 1};
    RF_TRY(run(device, PROBE(LOOP, 0), &words, sizeof words, error));
    if (!words.made || words.made > trips)
        return rf_fail(error, RF_ERROR_DEVICE,
                       "the device did not run a test shader. Update its driver, or use another device.");
    device->info.limits.loop_trips = words.made == trips ? 0 : words.made;
    device->probed_trips = trips;
    return true;
}

// Adds the size to `full` if the invocations fill every lane of every subgroup once, and to `shuffling` if
// their shuffles are right too.
static bool probe_size(rf_device *device, uint32_t size, uint32_t *full, uint32_t *shuffling,
                       rf_error *error) {
    struct {
        uint32_t size, subgroups, subgroup, lane, shuffles;
    } reports[INVOCATIONS] = {{0}};
    const rf_shader shader = device->info.subgroup_shuffle ? PROBE(SHUFFLE, size) : PROBE(SUBGROUP, size);
    RF_TRY(run(device, shader, reports, sizeof reports, error));
    bool seen[INVOCATIONS] = {false}, shuffles = true;
    for (int i = 0; i < INVOCATIONS; i++) {
        uint32_t subgroup = reports[i].subgroup, lane = reports[i].lane, count = INVOCATIONS / size;
        if (reports[i].size != size || reports[i].subgroups != count || subgroup >= count || lane >= size ||
            seen[subgroup * size + lane])
            return true;
        seen[subgroup * size + lane] = true;
        shuffles &= reports[i].shuffles == 1;
    }
    *full |= size;
    *shuffling |= shuffles ? size : 0;
    return true;
}

bool rf_probe_subgroups(rf_device *device, rf_error *error) {
    rf_info *info = &device->info;
    uint64_t most = info->limits.subgroups ? info->limits.subgroups : INVOCATIONS;
    uint32_t full = 0, shuffling = 0;
    for (uint32_t size = 2; size <= INVOCATIONS; size *= 2)
        if (info->subgroup_sizes & size && most * size >= INVOCATIONS)
            RF_TRY(probe_size(device, size, &full, &shuffling, error));
    // Where only some sizes shuffle rightly, those are the sizes.
    info->subgroup_sizes = shuffling ? shuffling : full;
    if (!(info->subgroup_sizes & info->subgroup_size))
        for (info->subgroup_size = INVOCATIONS; info->subgroup_size > info->subgroup_sizes;)
            info->subgroup_size /= 2;
    // Arithmetic crosses lanes as shuffles do, so it is not trusted where they are wrong.
    info->subgroup_arithmetic &= (info->subgroup_shuffle ? shuffling : full) != 0;
    info->subgroup_shuffle = shuffling != 0;
    if (!full)
        info->matrix_shape_count = 0;
    return true;
}

static bool has_types(const rf_matrix_shape *shape, const char *operands, const char *accumulator) {
    return !strcmp(shape->operands, operands) && !strcmp(shape->accumulator, accumulator);
}

// Whether the driver compiles a product of this shape and gets it right, at every subgroup size.
static bool multiplies(rf_device *device, const rf_matrix_shape *shape) {
    const VkPhysicalDeviceShaderFloat16Int8Features *types = &device->physical.options.features.float16_int8;
    bool of_halves = has_types(shape, "float16", "float32") && types->shaderFloat16;
    bool of_bytes = has_types(shape, "int8", "int32") && types->shaderInt8;
    if (!(of_halves || of_bytes) || shape->n % 4) // no kernel uses it
        return true;
    rf_shader shader = of_halves ? PROBE(MATRIX_FLOAT16, 0) : PROBE(MATRIX_INT8, 0);
    const uint32_t extents[] = {(uint32_t)shape->m, (uint32_t)shape->n, (uint32_t)shape->k};
    rf_pool temporary = {0};
    rf_error error;
    bool right = rf_spirv_specialise(&shader, FIRST_EXTENT, extents, &temporary, &error);
    for (shader.subgroup_size = 2; right && shader.subgroup_size <= INVOCATIONS; shader.subgroup_size *= 2) {
        if (!(device->info.subgroup_sizes & shader.subgroup_size))
            continue;
        uint32_t agreeing[INVOCATIONS] = {0}, total = 0;
        right = run(device, shader, agreeing, sizeof agreeing, &error);
        for (int i = 0; i < INVOCATIONS; i++)
            total += agreeing[i];
        right &= total == shape->m * shape->n;
    }
    rf_pool_free(&temporary);
    return right;
}

static void probe_matrices(rf_device *device) {
    rf_info *info = &device->info;
    size_t kept = 0;
    for (size_t i = 0; i < info->matrix_shape_count; i++)
        if (multiplies(device, &info->matrix_shapes[i]))
            info->matrix_shapes[kept++] = info->matrix_shapes[i];
    info->matrix_shape_count = kept;
    device->probed_matrices = true;
}

bool rf_probe_needs(rf_device *device, const rf_requirements *needs, rf_error *error) {
    RF_TRY(probe_loops(device, needs ? needs->loop_trips : MOST_TRIPS, error));
    if (!device->probed_matrices && (!needs || needs->matrix_count))
        probe_matrices(device);
    return true;
}
