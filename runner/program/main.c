#include <string.h>

#include "program.h"

enum { DESCRIPTION_FORMAT = 1, EXIT_BAD_INPUT = 2, EXIT_DEVICE = 3 };

// All that has to be closed at the end.
typedef struct {
    rf_pool pool;
    rf_bundle *bundle;
    session loaded;
} resources;

static bool check_described(const rf_device *device, rf_error *error) {
    return strcmp(rf_device_description(device), "null") ||
           rf_fail(error, RF_ERROR_DEVICE,
                   "the device did not run a test shader. Update its driver, or use another device.");
}

static bool describe(const arguments *given, resources *held, rf_error *error) {
    RF_TRY(!given->output || check_output(given->output, DESCRIPTION, NULL, 0, &held->pool, error));
    RF_TRY((held->loaded.device = rf_device_open(given->device, error)) &&
           check_described(held->loaded.device, error));
    new_file file = {.file = stdout};
    RF_TRY(!given->output || start_file(&file, given->output, &held->pool, error));
    fprintf(file.file, "{\"format\":%d,\"device\":%s}\n", DESCRIPTION_FORMAT,
            rf_device_description(held->loaded.device));
    return !given->output || finish_file(&file, error);
}

// `read` lists the inputs' files, and then the bundle.
static bool check_outputs(const arguments *given, const rf_contents *contents, const char *const *read,
                          rf_pool *pool, rf_error *error) {
    const size_t read_count = contents->input_count + 1;
    RF_TRY(!given->output || make_folder(given->output, error));
    RF_TRY(!given->timings || check_output(given->timings, TIMINGS, read, read_count, pool, error));
    RF_TRY(!given->cache || check_output(given->cache, CACHE, read, read_count, pool, error));
    RF_TRY(check_apart("--cache", given->cache, given->timings, pool, error));
    for (size_t i = 0; given->output && i < contents->output_count; i++) {
        const char *path = output_path(given->output, contents, i, pool, error);
        RF_TRY(path && check_output(path, ARRAY, read, read_count, pool, error));
        RF_TRY(check_apart("--timings", given->timings, path, pool, error) &&
               check_apart("--cache", given->cache, path, pool, error));
    }
    return true;
}

static bool bind_arrays(session *loaded, rf_pool *pool, rf_error *error) {
    const rf_contents *contents = loaded->contents;
    RF_TRY((loaded->frame = rf_model_frame(loaded->model, 0, error)) &&
           RF_NEW(pool, loaded->outputs, contents->output_count, error));
    for (size_t i = 0; i < contents->input_count; i++) {
        const rf_tensor *tensor = &contents->inputs[i];
        const array *input = &loaded->inputs[i];
        RF_TRY(!input->data ||
               (rf_frame_bind_input(loaded->frame, tensor->name, input->type->name, input->data, input->bytes,
                                    error) &&
                rf_frame_set_shape(loaded->frame, tensor->name, tensor->rank, input->shape, error)));
    }
    for (size_t i = 0; i < contents->output_count; i++) {
        const rf_tensor *tensor = &contents->outputs[i];
        array *output = &loaded->outputs[i];
        RF_TRY(make_array(output, tensor, tensor->shape, pool, error) &&
               rf_frame_bind_output(loaded->frame, tensor->name, output->type->name, output->data,
                                    output->bytes, error));
    }
    return true;
}

static bool load_cache(rf_device *device, const char *path, rf_error *error) {
    rf_pool temporary = {0};
    size_t bytes = 0;
    const char *data = read_file(path, &bytes, &temporary);
    const bool loaded = !bytes || rf_device_load_cache(device, data, bytes, error);
    rf_pool_free(&temporary);
    return loaded || rf_explain(error, "\nIt is in '%.400s'.", path);
}

static bool save_cache(rf_device *device, const char *path, rf_pool *pool, rf_error *error) {
    size_t bytes = 0;
    const void *data = rf_device_save_cache(device, &bytes, error);
    new_file file;
    RF_TRY(data && start_file(&file, path, pool, error));
    fwrite(data, 1, bytes, file.file);
    return finish_file(&file, error);
}

static bool load(const arguments *given, resources *held, rf_error *error) {
    session *loaded = &held->loaded;
    RF_TRY(loaded->device = rf_device_open(given->device, error));
    RF_TRY(!given->timings || check_described(loaded->device, error));
    const double start_ms = rf_now_ms();
    RF_TRY(!given->cache || load_cache(loaded->device, given->cache, error));
    RF_TRY(loaded->model = rf_model_load(loaded->device, held->bundle, error));
    loaded->load_ms = rf_now_ms() - start_ms;
    return !given->cache || save_cache(loaded->device, given->cache, &held->pool, error);
}

// Only where there was a choice.
static void report_target(const session *loaded) {
    const char *chosen = rf_model_target(loaded->model);
    for (size_t i = 0; i < loaded->contents->plan_count; i++) {
        if (!rf_same(loaded->contents->plans[i].target, chosen)) {
            fputs("Target: ", stdout);
            print_text(stdout, chosen);
            putchar('\n');
            return;
        }
    }
}

// Lists an output, and writes it if there is a folder.
static bool report_output(const session *loaded, size_t index, const char *folder, rf_pool *pool,
                          rf_error *error) {
    const rf_tensor *tensor = &loaded->contents->outputs[index];
    const uint64_t *shape = rf_frame_shape(loaded->frame, tensor->name);
    new_file file = {.path = ""};
    if (folder) {
        const char *path = output_path(folder, loaded->contents, index, pool, error);
        RF_TRY(path && start_file(&file, path, pool, error));
        write_npy(file.file, &loaded->outputs[index], tensor->rank, shape);
        RF_TRY(finish_file(&file, error));
    }
    char text[RF_SHAPE_TEXT_BYTES];
    print_text(stdout, tensor->name);
    printf(": %s [%s]%s", tensor->dtype, rf_shape_text(text, shape, tensor->rank), folder ? " in " : "");
    print_text(stdout, file.path);
    putchar('\n');
    return true;
}

static bool run(const arguments *given, resources *held, rf_error *error) {
    session *loaded = &held->loaded;
    rf_pool *pool = &held->pool;
    RF_TRY(held->bundle = rf_bundle_open(given->bundle, error));
    loaded->contents = rf_bundle_contents(held->bundle);
    const char **read;
    RF_TRY(RF_NEW(pool, read, loaded->contents->input_count + 1, error));
    read[loaded->contents->input_count] = given->bundle;
    RF_TRY(RF_NEW(pool, loaded->inputs, loaded->contents->input_count, error));
    RF_TRY(read_inputs(given, loaded->contents, loaded->inputs, read, pool, error) &&
           check_outputs(given, loaded->contents, read, pool, error));
    RF_TRY(load(given, held, error) && bind_arrays(loaded, pool, error));
    report_target(loaded);
    if (given->timings)
        RF_TRY(write_timings(loaded, given->runs, given->timings, pool, error));
    else
        RF_TRY(rf_frame_run(loaded->frame, error));
    for (size_t i = 0; i < loaded->contents->output_count; i++)
        RF_TRY(report_output(loaded, i, given->output, pool, error));
    return true;
}

static bool obey(int count, char **words, resources *held, rf_error *error) {
    arguments given;
    RF_TRY(parse_arguments(&given, count, words, &held->pool, error));
    if (given.command == HELP)
        fputs(USAGE, stdout);
    else
        RF_TRY(given.command == RUN ? run(&given, held, error) : describe(&given, held, error));
    return !fflush(stdout) || rf_fail(error, RF_ERROR_INPUT, "standard output cannot be written");
}

int main(int count, char **words) {
    resources held = {0};
    rf_error error;
    bool done = obey(count, words, &held, &error);
    if (!done) {
        fputs("error: ", stderr);
        print_text(stderr, error.message);
        fputc('\n', stderr);
    }
    rf_model_close(held.loaded.model);
    rf_device_close(held.loaded.device);
    rf_bundle_close(held.bundle);
    rf_pool_free(&held.pool);
    return done ? 0 : error.kind == RF_ERROR_DEVICE ? EXIT_DEVICE : EXIT_BAD_INPUT;
}
