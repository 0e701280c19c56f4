// ridgefuse-run. It reaches bundles and devices only through the public header, and shares just the
// library's base: errors, host memory, the clock, shapes and types.
#pragma once

#include "base/elements.h"
#include "base/extents.h"

// arguments.c

typedef struct {
    enum { HELP, DESCRIBE, RUN } command;
    const char *bundle, *output, *timings, *device, *cache;
    size_t input_count;
    const char **inputs; // each is NAME=FILE
    size_t runs;
    bool zeros;
} arguments;

extern const char USAGE[];
bool parse_arguments(arguments *parsed, int count, char **words, rf_pool *pool, rf_error *error);

// files.c

// A file that takes its path's place only once it is whole.
typedef struct {
    FILE *file;
    const char *path;
    char *temporary;
} new_file;

bool start_file(new_file *file, const char *path, rf_pool *pool, rf_error *error);
bool finish_file(new_file *file, rf_error *error);
// Refuses, before any work is done, a path at which start_file would fail.
bool check_writable(const char *path, rf_pool *pool, rf_error *error);
bool make_folder(const char *path, rf_error *error);
// All of a file, followed by a zero, or NULL with the cause in errno.
char *read_file(const char *path, size_t *bytes, rf_pool *pool);
// A path directly inside the folder, which differs for each of the outputs whatever their names.
char *output_path(const char *folder, const rf_contents *contents, size_t index, rf_pool *pool,
                  rf_error *error);
// Prints text with its control characters, but for line breaks, made harmless.
void print_text(FILE *stream, const char *text);

// overwrites.c

typedef enum { ARRAY, TIMINGS, DESCRIPTION, CACHE } file_kind;

// Refuses a path that cannot be written, is one of the files `read` (where NULL stands for none), or holds
// something of another kind.
bool check_output(const char *path, file_kind kind, const char *const *read, size_t read_count, rf_pool *pool,
                  rf_error *error);
// Refuses an option's file that an output would replace. Either may be NULL.
bool check_apart(const char *option, const char *path, const char *output, rf_pool *pool, rf_error *error);

// npy.c

typedef struct {
    const rf_type *type;
    uint64_t shape[RF_HIGHEST_RANK];
    void *data; // NULL where there is no array
    size_t bytes;
} array;

// Gives an array of zeros for a tensor, in the type that it is bound in.
bool make_array(array *made, const rf_tensor *tensor, const uint64_t *shape, rf_pool *pool, rf_error *error);
bool read_npy(const char *path, const rf_contents *contents, const rf_tensor *tensor, array *input,
              rf_pool *pool, rf_error *error);
void write_npy(FILE *file, const array *output, size_t rank, const uint64_t *shape);

// inputs.c

// An array for each input, but for caches that start empty. `paths` gets each one's file, or NULL.
bool read_inputs(const arguments *given, const rf_contents *contents, array *inputs, const char **paths,
                 rf_pool *pool, rf_error *error);
// The size that the arrays give a dimension, if any does.
bool find_dimension(const rf_contents *contents, const array *inputs, const char *name, uint64_t *size);

// timings.c

// A loaded model, with its arrays bound to a frame.
typedef struct {
    const rf_contents *contents;
    rf_device *device;
    rf_model *model;
    rf_frame *frame;
    array *inputs, *outputs;
    double load_ms;
} session;

bool write_timings(const session *loaded, size_t runs, const char *path, rf_pool *pool, rf_error *error);
