// ridgefuse-run. It reaches bundles and devices only through the public header, and shares just the
// library's helpers for errors, host memory and the clock.
#pragma once

#include "../src/base.h"

// arguments.c

typedef struct {
    enum { HELP, DESCRIBE, RUN } command;
    const char *bundle, *output, *timings, *device;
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
// A path directly inside the folder, which differs for each of the outputs whatever their names.
char *output_path(const char *folder, const rf_contents *contents, size_t index, rf_pool *pool,
                  rf_error *error);
// Prints text with its control characters, but for line breaks, made harmless.
void print_text(FILE *stream, const char *text);

// overwrites.c

typedef enum { ARRAY, TIMINGS, DESCRIPTION } file_kind;

// Refuses a path that cannot be written, is one of the files `read` (where NULL stands for none), or holds
// something of another kind.
bool check_output(const char *path, file_kind kind, const char *const *read, size_t read_count, rf_pool *pool,
                  rf_error *error);
// Refuses timings that an output would replace.
bool check_apart(const char *timings, const char *output, rf_pool *pool, rf_error *error);

// elements.c

// An element's type as numpy has it.
typedef struct {
    const char *name;
    char kind; // 'f', 'i', 'u' or 'b'
    unsigned bytes;
} dtype;

// These give NULL for a type that is not known.
const dtype *dtype_named(const char *name);
const dtype *dtype_of(char kind, unsigned bytes);
// Whether elements of one type may be given for the other.
bool same_kind(const dtype *a, const dtype *b);
// The number that an element's bits stand for. An integer beyond 53 bits is rounded.
double element_value(const dtype *type, uint64_t bits);
// A number as the device's word for that type, unless the type or the word cannot hold it.
bool to_word(const dtype *type, double value, uint32_t *word);
// The bits of the element that a device's word stands for.
uint64_t from_word(const dtype *type, uint32_t word);

// npy.c

bool read_npy(const char *path, const rf_tensor *tensor, uint32_t *words, rf_error *error);
void write_npy(FILE *file, const rf_tensor *tensor, const uint32_t *words);
enum { HIGHEST_RANK = 64, SHAPE_TEXT_BYTES = HIGHEST_RANK * 22 + 1 }; // no bundle has a higher rank
// The extents, with commas between them.
void shape_text(char text[SHAPE_TEXT_BYTES], const uint64_t *shape, size_t rank);

// timings.c

// A loaded model, with memory for its tensors.
typedef struct {
    const rf_contents *contents;
    rf_device *device;
    rf_model *model;
    const void **inputs;
    void **outputs;
} session;

bool write_timings(const session *loaded, size_t runs, const char *path, rf_pool *pool, rf_error *error);
