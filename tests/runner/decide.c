// Prints what the library decides for a case of tests/runtime/cases.py, with no device.
//
//     decide times READINGS COUNT CONFIRMED
//     decide plans DEVICE BUNDLE
//
// READINGS and DEVICE are JSON, as Python has them, but for stamps, which are in quotes.
#include <stdlib.h>

#include "choice.h"
#include "device/device.h"
#include "frame/policy.h"

static rf_pool pool;
static rf_error error;
static rf_json json = {.error = &error, .pool = &pool};

static bool read_stamp(rf_json *from, const cJSON *item, void *place, void *context) {
    (void)context;
    *(uint64_t *)place = strtoull(rf_json_text(from, item, NULL), NULL, 10);
    return true;
}

static bool read_reading(rf_json *from, const cJSON *item, void *place, void *last) {
    rf_reading *reading = place;
    reading->wall_ms = rf_json_number(from, item, "wall_ms");
    **(const rf_reading ***)last = reading;
    *(const rf_reading ***)last = &reading->next;
    return RF_READ_LIST(from, item, "dispatches", rf_read_count, NULL, reading->dispatches,
                        reading->dispatch_count) &&
           RF_READ_LIST(from, item, "stamps", read_stamp, NULL, reading->stamps, reading->stamp_count);
}

static bool times(const cJSON *root, size_t count, bool confirmed) {
    rf_timing timing = {.stamp_bits = (uint32_t)rf_json_count(&json, root, "stamp_bits"),
                        .stamp_period_ns = rf_json_number(&json, root, "stamp_period_ns"),
                        .empty_ms = rf_json_number(&json, root, "empty_ms")};
    const rf_reading **last = &timing.readings;
    rf_reading *readings;
    size_t reading_count;
    double *dispatch_ms, *scratch;
    RF_TRY(RF_READ_LIST(&json, root, "readings", read_reading, &last, readings, reading_count));
    RF_TRY(RF_NEW(&pool, dispatch_ms, count, &error) && RF_NEW(&pool, scratch, count, &error));
    timing.by_timestamps = timing.stamp_bits;
    const bool believed = timing.by_timestamps && rf_believe_stamps(&timing, scratch, count, &confirmed);
    rf_dispatch_times(&timing, dispatch_ms, scratch, count);
    printf("%d %d", believed, confirmed);
    for (size_t i = 0; i < count; i++)
        printf(" %.17g", dispatch_ms[i]);
    return true;
}

static void read_device(rf_device *device, const cJSON *root) {
    static const char *const kinds[] = {"other", "integrated", "discrete", "virtual", "software"};
    const cJSON *identity = rf_member(root, "identity"), *limits = rf_member(root, "limits"),
                *features = rf_member(root, "features"), *size;
    VkPhysicalDeviceProperties *properties = &device->physical.properties;
    snprintf(properties->deviceName, sizeof properties->deviceName, "%s",
             rf_json_text(&json, identity, "name"));
    properties->deviceType = rf_json_choice(&json, identity, "kind", kinds, RF_COUNT(kinds));
    rf_info *info = &device->info;
#define LIMIT(name) .name = rf_json_count_or(&json, limits, #name, 0)
    info->limits = (rf_limits){LIMIT(workgroups_per_axis), LIMIT(invocations),      LIMIT(shared_bytes),
                               LIMIT(storage_bindings),    LIMIT(texel_bindings),   LIMIT(binding_bytes),
                               LIMIT(texel_elements),      LIMIT(allocation_bytes), LIMIT(offset_alignment),
                               LIMIT(loop_trips),          LIMIT(subgroups)};
    info->subgroup_sizes = info->subgroup_size = (uint32_t)rf_json_count(&json, features, "subgroup_size");
    cJSON_ArrayForEach (size, rf_member(features, "subgroup_sizes"))
        info->subgroup_sizes |= (uint32_t)size->valueint;
    info->int64 = rf_json_flag(&json, features, "int64");
    info->float16 = rf_json_flag(&json, features, "float16");
}

static bool plans(const cJSON *root, const char *path) {
    rf_device device = {.probed_trips = UINT64_MAX, .probed_matrices = true};
    read_device(&device, root);
    rf_bundle *bundle = json.failed ? NULL : rf_bundle_open(path, &error);
    rf_stored_plan *chosen;
    size_t count;
    const bool done = bundle && rf_choose_plans(&device, bundle, &chosen, &count, &pool, &error);
    if (done)
        printf("%s %zu", chosen->target.name, count);
    rf_bundle_close(bundle);
    return done;
}

int main(int count, char **words) {
    cJSON *root = cJSON_Parse(words[2]);
    const bool done =
        count == 5 ? times(root, strtoul(words[3], NULL, 10), atoi(words[4])) : plans(root, words[3]);
    if (!done)
        fprintf(stderr, "error: %s\n", error.message);
    cJSON_Delete(root);
    rf_pool_free(&pool);
    return done ? 0 : 2;
}
