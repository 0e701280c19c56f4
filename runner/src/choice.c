#include "choice.h"

#include "loading.h"
#include "probes.h"

// A higher number is a better guess. The lowest bits count the features that its plans use.
static uint64_t likeness(const rf_device *device, const rf_bundle *bundle, const rf_target *target) {
    const char *kind = rf_physical_kind(&device->physical);
    uint64_t score = rf_same(target->device, device->physical.properties.deviceName), features = 0;
    score = score << 1 | (rf_same(target->kind, "other") ||
                          rf_same(target->kind, "software") == rf_same(kind, "software"));
    score = score << 1 | rf_same(target->kind, kind);
    score = score << 1 | (target->subgroup_size == device->info.subgroup_size);
    for (size_t i = 0; i < bundle->plan_count; i++)
        if (bundle->plans[i].target.entry == target->entry)
            features = rf_max(features, bundle->plans[i].manifest.requirements.feature_count);
    return score << 32 | features;
}

// Copies the plans of the best target that has not been tried, and gives their number.
static size_t take_best(const rf_device *device, const rf_bundle *bundle, bool *tried,
                        rf_stored_plan *taken) {
    const rf_target *best = NULL;
    for (size_t i = 0; i < bundle->plan_count; i++) {
        const rf_target *target = &bundle->plans[i].target;
        if (!tried[i] && (!best || likeness(device, bundle, target) > likeness(device, bundle, best)))
            best = target;
    }
    size_t count = 0;
    for (size_t i = 0; best && i < bundle->plan_count; i++) {
        if (bundle->plans[i].target.entry == best->entry) {
            taken[count++] = bundle->plans[i];
            tried[i] = true;
        }
    }
    return count;
}

bool rf_choose_plans(rf_device *device, const rf_bundle *bundle, rf_stored_plan **plans, size_t *count,
                     rf_pool *pool, rf_error *error) {
    bool *tried;
    RF_TRY(RF_NEW(pool, tried, bundle->plan_count, error) && RF_NEW(pool, *plans, bundle->plan_count, error));
    rf_error refusal;
    rf_fail(&refusal, RF_ERROR_DEVICE,
            "this bundle cannot run on %s:", device->physical.properties.deviceName);
    while ((*count = take_best(device, bundle, tried, *plans))) {
        if (*count < bundle->plan_count)
            rf_explain(&refusal, "\nas planned for '%.100s',", (*plans)->target.name);
        bool met = true;
        for (size_t i = 0; i < *count && met; i++) {
            RF_TRY(rf_probe_needs(device, &(*plans)[i].manifest.requirements, error));
            met = rf_meets_requirements(&device->info, &(*plans)[i].manifest, &refusal);
        }
        if (met)
            return true;
    }
    return rf_fail(error, RF_ERROR_DEVICE,
                   "%.950s\nCompile the model for this device, or add --target portable.", refusal.message);
}

rf_model *rf_model_load(rf_device *device, rf_bundle *bundle, rf_error *error) {
    rf_pool temporary = {0};
    rf_stored_plan *plans = NULL;
    size_t count = 0;
    rf_model *model = NULL;
    if (rf_choose_plans(device, bundle, &plans, &count, &temporary, error))
        model = rf_model_make(device, &bundle->contents, plans, count, bundle, error);
    rf_pool_free(&temporary);
    return model;
}
