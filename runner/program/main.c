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

// Finds the input that NAME=FILE is for. A name may itself have an equals sign, so the longest wins.
static bool find_input(const rf_contents *contents, const char *pair, size_t *index, const char **path,
                       rf_error *error) {
    *path = pair;
    for (size_t i = 0; i < contents->input_count; i++) {
        size_t length = strlen(contents->inputs[i].name);
        if (!strncmp(pair, contents->inputs[i].name, length) && pair[length] == '=' &&
            pair + length >= *path) {
            *index = i;
            *path = pair + length + 1;
        }
    }
    if (*path != pair)
        return true;
    rf_fail(error, RF_ERROR_INPUT, "--input '%.200s' is not NAME=FILE for an input of the model. It has",
            pair);
    for (size_t i = 0; i < contents->input_count; i++)
        rf_explain(error, "%s '%.100s'", i ? "," : "", contents->inputs[i].name);
    return rf_explain(error, "%s.", contents->input_count ? "" : " none");
}

// `paths` gets each input's file, or NULL where it has none.
static bool read_inputs(const arguments *given, session *loaded, const char **paths, rf_pool *pool,
                        rf_error *error) {
    const rf_contents *contents = loaded->contents;
    RF_TRY(RF_NEW(pool, loaded->inputs, contents->input_count, error));
    for (size_t i = 0; i < given->input_count; i++) {
        size_t index = 0;
        const char *path;
        RF_TRY(find_input(contents, given->inputs[i], &index, &path, error));
        if (paths[index])
            return rf_fail(error, RF_ERROR_INPUT, "the input '%.100s' was given twice",
                           contents->inputs[index].name);
        paths[index] = path;
    }
    for (size_t i = 0; i < contents->input_count; i++) {
        const rf_tensor *tensor = &contents->inputs[i];
        if (!paths[i] && !given->zeros)
            return rf_fail(
                error, RF_ERROR_INPUT,
                "no array was given for the input '%.100s'. Add --input NAME=FILE.npy, or --zeros.",
                tensor->name);
        uint32_t *words;
        RF_TRY(RF_NEW(pool, words, tensor->count, error) &&
               (!paths[i] || read_npy(paths[i], tensor, words, error)));
        loaded->inputs[i] = words;
    }
    return true;
}

// `read` lists the inputs' files, and then the bundle.
static bool check_outputs(const arguments *given, const rf_contents *contents, const char *const *read,
                          rf_pool *pool, rf_error *error) {
    const size_t read_count = contents->input_count + 1;
    RF_TRY(!given->output || make_folder(given->output, error));
    RF_TRY(!given->timings || check_output(given->timings, TIMINGS, read, read_count, pool, error));
    for (size_t i = 0; given->output && i < contents->output_count; i++) {
        const char *path = output_path(given->output, contents, i, pool, error);
        RF_TRY(path && check_output(path, ARRAY, read, read_count, pool, error));
        RF_TRY(!given->timings || check_apart(given->timings, path, pool, error));
    }
    return true;
}

static bool allocate_outputs(session *loaded, rf_pool *pool, rf_error *error) {
    RF_TRY(RF_NEW(pool, loaded->outputs, loaded->contents->output_count, error));
    for (size_t i = 0; i < loaded->contents->output_count; i++)
        RF_TRY(loaded->outputs[i] = rf_allocate(pool, loaded->contents->outputs[i].count, 4, error));
    return true;
}

// Lists an output, and writes it if there is a folder.
static bool report_output(const session *loaded, size_t index, const char *folder, rf_pool *pool,
                          rf_error *error) {
    const rf_tensor *tensor = &loaded->contents->outputs[index];
    new_file file = {.path = ""};
    if (folder) {
        const char *path = output_path(folder, loaded->contents, index, pool, error);
        RF_TRY(path && start_file(&file, path, pool, error));
        write_npy(file.file, tensor, loaded->outputs[index]);
        RF_TRY(finish_file(&file, error));
    }
    char shape[SHAPE_TEXT_BYTES];
    shape_text(shape, tensor->shape, tensor->rank);
    print_text(stdout, tensor->name);
    printf(": %s [%s]%s", tensor->dtype, shape, folder ? " in " : "");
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
    RF_TRY(read_inputs(given, loaded, read, pool, error) &&
           check_outputs(given, loaded->contents, read, pool, error));

    RF_TRY(loaded->device = rf_device_open(given->device, error));
    RF_TRY(!given->timings || check_described(loaded->device, error));
    RF_TRY(loaded->model = rf_model_load(loaded->device, held->bundle, error));
    RF_TRY(allocate_outputs(loaded, pool, error));
    if (given->timings)
        RF_TRY(write_timings(loaded, given->runs, given->timings, pool, error));
    else
        RF_TRY(rf_model_run(loaded->model, loaded->inputs, loaded->outputs, error));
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
