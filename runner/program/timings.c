// Times a model, and writes the file that `ridgefuse calibrate` and `ridgefuse profile` read.
#include <cjson/cJSON.h>

#include "program.h"

enum { FORMAT = 1 };
static const double WARM_UP_MS = 250; // a GPU takes about this long to raise its clocks

typedef struct {
    double plain_wall_ms;
    rf_timing timing;
    double *dispatch_ms;
} sample;

// The two kinds of run take turns, so that a change of speed reaches both.
static bool measure(const session *loaded, sample *taken, rf_error *error) {
    double start_ms = rf_now_ms();
    RF_TRY(rf_model_run(loaded->model, loaded->inputs, loaded->outputs, error));
    taken->plain_wall_ms = rf_now_ms() - start_ms;
    return rf_model_time(loaded->model, loaded->inputs, loaded->outputs, taken->dispatch_ms, &taken->timing,
                         error);
}

static bool measure_all(const session *loaded, sample *samples, size_t count, rf_error *error) {
    double start_ms = rf_now_ms();
    do
        RF_TRY(measure(loaded, samples, error));
    while (rf_now_ms() - start_ms < WARM_UP_MS);
    for (size_t done = 0; done < count;) {
        RF_TRY(measure(loaded, &samples[done], error));
        // A model that gives timestamps up does so for good, and then all its runs are timed again.
        done = samples[done].timing.by_timestamps == samples[0].timing.by_timestamps ? done + 1 : 0;
    }
    return true;
}

static bool add_sample(cJSON *runs, cJSON *plain, const sample *taken, size_t dispatch_count) {
    cJSON *run = cJSON_CreateObject();
    RF_TRY(cJSON_AddItemToArray(runs, run) &&
           cJSON_AddItemToArray(plain, cJSON_CreateNumber(taken->plain_wall_ms)));
    RF_TRY(cJSON_AddNumberToObject(run, "wall_ms", taken->timing.wall_ms));
    RF_TRY(cJSON_AddNumberToObject(run, "upload_ms", taken->timing.upload_ms));
    RF_TRY(cJSON_AddNumberToObject(run, "download_ms", taken->timing.download_ms));
    return cJSON_AddItemToObjectCS(run, "dispatch_ms",
                                   cJSON_CreateDoubleArray(taken->dispatch_ms, (int)dispatch_count));
}

static bool describe(cJSON *root, const session *loaded, const sample *samples, size_t count) {
    const rf_contents *contents = loaded->contents;
    RF_TRY(cJSON_AddNumberToObject(root, "format", FORMAT));
    RF_TRY(cJSON_AddRawToObject(root, "device", rf_device_description(loaded->device)));
    RF_TRY(cJSON_AddStringToObject(root, "manifest_sha256", contents->manifest_sha256));
    RF_TRY(
        cJSON_AddStringToObject(root, "clock", samples->timing.by_timestamps ? "timestamps" : "submissions"));
    RF_TRY(cJSON_AddItemToObjectCS(
        root, "dispatches",
        cJSON_CreateStringArray(contents->dispatch_names, (int)contents->dispatch_count)));
    cJSON *runs = cJSON_AddArrayToObject(root, "runs"),
          *plain = cJSON_AddArrayToObject(root, "plain_wall_ms");
    RF_TRY(runs && plain);
    for (size_t i = 0; i < count; i++)
        RF_TRY(add_sample(runs, plain, &samples[i], contents->dispatch_count));
    return true;
}

bool write_timings(const session *loaded, size_t runs, const char *path, rf_pool *pool, rf_error *error) {
    sample *samples;
    RF_TRY(RF_NEW(pool, samples, runs, error));
    for (size_t i = 0; i < runs; i++)
        RF_TRY(RF_NEW(pool, samples[i].dispatch_ms, loaded->contents->dispatch_count, error));
    RF_TRY(measure_all(loaded, samples, runs, error));

    cJSON *root = cJSON_CreateObject();
    char *text = describe(root, loaded, samples, runs) ? cJSON_PrintUnformatted(root) : NULL;
    cJSON_Delete(root);
    if (!text)
        return rf_out_of_memory(error);
    new_file file;
    bool started = start_file(&file, path, pool, error);
    if (started)
        fprintf(file.file, "%s\n", text);
    cJSON_free(text);
    return started && finish_file(&file, error);
}
