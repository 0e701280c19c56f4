// Times a model, and writes the file that `ridgefuse calibrate` and `ridgefuse profile` read.
#include <cjson/cJSON.h>

#include "program.h"

enum { FORMAT = 1 };
static const double WARM_UP_MS = 250; // a GPU takes about this long to raise its clocks

// cJSON's own numbers are doubles, and a stamp may need all 64 bits.
static bool add_count(cJSON *list, uint64_t count) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, count);
    return cJSON_AddItemToArray(list, cJSON_CreateRaw(digits));
}

static bool add_reading(cJSON *list, const rf_reading *reading) {
    cJSON *item = cJSON_CreateObject(), *dispatches, *stamps;
    RF_TRY(cJSON_AddItemToArray(list, item) && cJSON_AddNumberToObject(item, "wall_ms", reading->wall_ms));
    RF_TRY((dispatches = cJSON_AddArrayToObject(item, "dispatches")) &&
           (stamps = cJSON_AddArrayToObject(item, "stamps")));
    for (size_t i = 0; i < reading->dispatch_count; i++)
        RF_TRY(add_count(dispatches, reading->dispatches[i]));
    for (size_t i = 0; i < reading->stamp_count; i++)
        RF_TRY(add_count(stamps, reading->stamps[i]));
    return true;
}

static bool add_raw(cJSON *run, const rf_timing *timing) {
    cJSON *raw = cJSON_AddObjectToObject(run, "raw"), *readings = cJSON_AddArrayToObject(raw, "readings");
    for (const rf_reading *reading = timing->readings; reading; reading = reading->next)
        RF_TRY(add_reading(readings, reading));
    return readings && cJSON_AddNumberToObject(raw, "stamp_bits", timing->stamp_bits) &&
           cJSON_AddNumberToObject(raw, "stamp_period_ns", timing->stamp_period_ns) &&
           cJSON_AddNumberToObject(raw, "empty_ms", timing->empty_ms);
}

// The runs so far.
typedef struct {
    const session *loaded;
    cJSON *runs, *plain;
    rf_timing timing; // these three are the last one's
    double plain_ms, *dispatch_ms;
} series;

// The two kinds of run take turns, so that a change of speed reaches both. Each finds the same caches.
static bool measure(series *all, rf_error *error) {
    const session *loaded = all->loaded;
    const double start_ms = rf_now_ms();
    RF_TRY(rf_model_cut_state(loaded->model, 0, error) && rf_frame_run(loaded->frame, error));
    all->plain_ms = rf_now_ms() - start_ms;
    return rf_model_cut_state(loaded->model, 0, error) &&
           rf_frame_time(loaded->frame, all->dispatch_ms, &all->timing, error);
}

static bool add_run(series *all) {
    const size_t count = rf_frame_plan(all->loaded->frame)->dispatch_count;
    cJSON *run = cJSON_CreateObject();
    RF_TRY(cJSON_AddItemToArray(all->runs, run) &&
           cJSON_AddItemToArray(all->plain, cJSON_CreateNumber(all->plain_ms)));
    RF_TRY(cJSON_AddNumberToObject(run, "wall_ms", all->timing.wall_ms));
    RF_TRY(cJSON_AddNumberToObject(run, "upload_ms", all->timing.upload_ms));
    RF_TRY(cJSON_AddNumberToObject(run, "download_ms", all->timing.download_ms));
    return cJSON_AddItemToObjectCS(run, "dispatch_ms",
                                   cJSON_CreateDoubleArray(all->dispatch_ms, (int)count)) &&
           add_raw(run, &all->timing);
}

static bool measure_all(series *all, size_t count, rf_error *error) {
    const double start_ms = rf_now_ms();
    do
        RF_TRY(measure(all, error));
    while (rf_now_ms() - start_ms < WARM_UP_MS);
    for (size_t done = 0; done < count; done++) {
        const bool by_timestamps = all->timing.by_timestamps;
        RF_TRY(measure(all, error));
        // A model that gives timestamps up does so for good, and then all its runs are timed again.
        for (; done && by_timestamps != all->timing.by_timestamps; done--) {
            cJSON_DeleteItemFromArray(all->runs, 0);
            cJSON_DeleteItemFromArray(all->plain, 0);
        }
        RF_TRY(add_run(all) || rf_out_of_memory(error));
    }
    return true;
}

static bool add_dimensions(cJSON *object, const session *loaded) {
    for (size_t i = 0; i < loaded->contents->dimension_count; i++) {
        const char *name = loaded->contents->dimensions[i].name;
        uint64_t size = 0;
        RF_TRY(!find_dimension(loaded->contents, loaded->inputs, name, &size) ||
               cJSON_AddNumberToObject(object, name, (double)size));
    }
    return object != NULL;
}

static bool describe(cJSON *root, const series *all) {
    const session *loaded = all->loaded;
    const rf_plan *plan = rf_frame_plan(loaded->frame);
    RF_TRY(cJSON_AddNumberToObject(root, "format", FORMAT));
    RF_TRY(cJSON_AddRawToObject(root, "device", rf_device_description(loaded->device)));
    RF_TRY(cJSON_AddNumberToObject(root, "plan", (double)(plan - loaded->contents->plans)));
    RF_TRY(cJSON_AddStringToObject(root, "manifest_sha256", plan->manifest_sha256));
    RF_TRY(add_dimensions(cJSON_AddObjectToObject(root, "dimensions"), loaded));
    RF_TRY(cJSON_AddNumberToObject(root, "load_ms", loaded->load_ms));
    RF_TRY(cJSON_AddStringToObject(root, "clock", all->timing.by_timestamps ? "timestamps" : "submissions"));
    return cJSON_AddItemToObjectCS(root, "dispatches",
                                   cJSON_CreateStringArray(plan->dispatch_names, (int)plan->dispatch_count));
}

static char *timings_text(cJSON *root, const session *loaded, size_t runs, rf_pool *pool, rf_error *error) {
    series all = {.loaded = loaded,
                  .runs = cJSON_AddArrayToObject(root, "runs"),
                  .plain = cJSON_AddArrayToObject(root, "plain_wall_ms")};
    if (!RF_NEW(pool, all.dispatch_ms, loaded->contents->dispatch_count, error) ||
        !measure_all(&all, runs, error))
        return NULL;
    char *text = describe(root, &all) ? cJSON_PrintUnformatted(root) : NULL;
    if (!text)
        rf_out_of_memory(error);
    return text;
}

bool write_timings(const session *loaded, size_t runs, const char *path, rf_pool *pool, rf_error *error) {
    cJSON *root = cJSON_CreateObject();
    char *text = timings_text(root, loaded, runs, pool, error);
    cJSON_Delete(root);
    new_file file;
    bool started = text && start_file(&file, path, pool, error);
    if (started)
        fprintf(file.file, "%s\n", text);
    cJSON_free(text);
    return started && finish_file(&file, error);
}
