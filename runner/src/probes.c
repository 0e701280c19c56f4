// Facts that a driver does not state, found by running the two shaders that ridgefuse/runtime/probes.py runs.
#include "model.h"

static const uint32_t LOOP[] = {
#include "probe_loop.inc"
};
static const uint32_t SUBGROUP[] = {
#include "probe_subgroup.inc"
};

enum {
    TRIPS = 1 << 20,   // 16 times the one cap that is known, and milliseconds on the slowest GPU
    INVOCATIONS = 128, // the subgroup probe's workgroup
};

// Runs one workgroup that changes `words` in place.
static bool run(rf_device *device, rf_shader shader, void *words, size_t bytes, rf_error *error) {
    rf_buffer buffer = {RF_INPUT, bytes};
    rf_binding binding = {.bytes = bytes, .view = RF_STORAGE};
    rf_dispatch dispatch = {
        .name = shader.name, .binding_count = 1, .bindings = &binding, .workgroups = {1, 1, 1}};
    rf_tensor tensor = {.name = "words", .count = bytes / 4};
    uint64_t number = 0;
    const rf_manifest manifest = {
        .buffer_count = 1,
        .buffers = &buffer,
        .shader_count = 1,
        .shaders = &shader,
        .dispatch_count = 1,
        .dispatches = &dispatch,
        .inputs = {1, &tensor, &number},
        .outputs = {1, &tensor, &number},
    };
    const void *input = words;
    rf_model *model = rf_model_make(device, &manifest, NULL, error);
    bool done = model && rf_model_run(model, &input, &words, error);
    rf_model_close(model);
    return done;
}

static bool probe_loops(rf_device *device, rf_error *error) {
    struct {
        uint32_t wanted, made, state;
    } words = {TRIPS, 0, 1};
    RF_TRY(run(device, (rf_shader){"probe_loop", 0, LOOP, sizeof LOOP}, &words, sizeof words, error));
    if (!words.made || words.made > TRIPS)
        return rf_fail(error, RF_ERROR_DEVICE,
                       "the device did not run a test shader. Update its driver, or use another device.");
    device->info.limits.loop_trips = words.made == TRIPS ? 0 : words.made;
    return true;
}

// Whether the invocations fill every lane of every subgroup once.
static bool probe_subgroups(rf_device *device, bool *full, rf_error *error) {
    uint32_t size = device->info.subgroup_size;
    *full = size >= 2 && INVOCATIONS % size == 0;
    if (!*full)
        return true;
    struct {
        uint32_t size, subgroups, subgroup, lane;
    } reports[INVOCATIONS] = {{0}};
    RF_TRY(run(device, (rf_shader){"probe_subgroup", size, SUBGROUP, sizeof SUBGROUP}, reports,
               sizeof reports, error));
    bool seen[INVOCATIONS] = {false};
    for (int i = 0; i < INVOCATIONS && *full; i++) {
        uint32_t subgroup = reports[i].subgroup, lane = reports[i].lane, count = INVOCATIONS / size;
        *full = reports[i].size == size && reports[i].subgroups == count && subgroup < count && lane < size &&
                !seen[subgroup * size + lane];
        if (*full)
            seen[subgroup * size + lane] = true;
    }
    return true;
}

bool rf_probe(rf_device *device, rf_error *error) {
    bool full = false;
    RF_TRY(probe_loops(device, error) && probe_subgroups(device, &full, error));
    if (!full) {
        rf_info *info = &device->info;
        info->subgroup_size = 0;
        info->subgroup_shuffle = info->subgroup_arithmetic = false;
        info->matrix_shape_count = 0;
    }
    return true;
}
