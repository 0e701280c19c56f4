// numpy's .npy files: a magic string, a version, a header that is a Python dictionary, and the elements.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, LONGEST_HEADER = 10000, HEADER_ALIGNMENT = 64 }; // as numpy has them

typedef struct {
    const dtype *type;
    bool big_endian, fortran_order;
    size_t rank;
    uint64_t shape[HIGHEST_RANK];
} header;

static bool read_bits(FILE *file, unsigned count, bool big_endian, uint64_t *bits) {
    uint8_t bytes[8];
    RF_TRY(fread(bytes, 1, count, file) == count);
    *bits = 0;
    for (unsigned i = 0; i < count; i++)
        *bits = *bits << 8 | bytes[big_endian ? i : count - 1 - i];
    return true;
}

static void write_bits(FILE *file, unsigned count, uint64_t bits) {
    uint8_t bytes[8];
    for (unsigned i = 0; i < count; i++)
        bytes[i] = (uint8_t)(bits >> 8 * i);
    fwrite(bytes, 1, count, file);
}

// The text that follows a key of the header, or none.
static const char *after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), " ") : "";
}

static bool parse_shape(header *parsed, const char *text) {
    RF_TRY(*text++ == '(');
    while (*text != ')') {
        char *end;
        RF_TRY(isdigit((unsigned char)*text) && parsed->rank < HIGHEST_RANK);
        parsed->shape[parsed->rank++] = strtoull(text, &end, 10);
        text = end + strspn(end, ", ");
    }
    return true;
}

static bool read_header(FILE *file, header *parsed) {
    char start[MAGIC_BYTES + 2], text[LONGEST_HEADER + 1];
    RF_TRY(fread(start, 1, sizeof start, file) == sizeof start && !memcmp(start, MAGIC, MAGIC_BYTES));
    int version = start[MAGIC_BYTES];
    uint64_t bytes = 0;
    RF_TRY(version >= 1 && version <= 3 && read_bits(file, version == 1 ? 2 : 4, false, &bytes));
    RF_TRY(bytes <= LONGEST_HEADER && fread(text, 1, (size_t)bytes, file) == bytes);
    text[bytes] = '\0';

    char order, kind, size, quote;
    RF_TRY(sscanf(after(text, "'descr':"), "'%c%c%c%c", &order, &kind, &size, &quote) == 4);
    RF_TRY(strchr("<>|", order) && quote == '\'' && (parsed->type = dtype_of(kind, (unsigned)(size - '0'))));
    parsed->big_endian = order == '>';
    const char *fortran = after(text, "'fortran_order':");
    parsed->fortran_order = !strncmp(fortran, "True", 4);
    RF_TRY(parsed->fortran_order || !strncmp(fortran, "False", 5));
    return parse_shape(parsed, after(text, "'shape':"));
}

void shape_text(char text[SHAPE_TEXT_BYTES], const uint64_t *shape, size_t rank) {
    int used = 0;
    *text = '\0';
    for (size_t axis = 0; axis < rank; axis++)
        used += snprintf(text + used, (size_t)(SHAPE_TEXT_BYTES - used), "%s%" PRIu64, axis ? ", " : "",
                         shape[axis]);
}

static bool check_header(const header *given, const rf_tensor *tensor, rf_error *error) {
    if (!same_kind(given->type, dtype_named(tensor->dtype)))
        return rf_fail(
            error, RF_ERROR_INPUT,
            "input '%.100s' must be %s, but was given %s. If that is meant, convert it: .astype('%s')",
            tensor->name, tensor->dtype, given->type->name, tensor->dtype);
    char wanted[SHAPE_TEXT_BYTES], actual[SHAPE_TEXT_BYTES];
    shape_text(wanted, tensor->shape, tensor->rank);
    shape_text(actual, given->shape, given->rank);
    if (strcmp(wanted, actual))
        return rf_fail(error, RF_ERROR_INPUT,
                       "input '%.100s' must have the shape [%.300s], but was given [%.300s]", tensor->name,
                       wanted, actual);
    return true;
}

// The row-major position of an element of a column-major array.
static size_t transposed(const rf_tensor *tensor, size_t position) {
    size_t result = 0;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        size_t extent = (size_t)tensor->shape[axis];
        result = result * extent + position % extent;
        position /= extent;
    }
    return result;
}

static bool read_array(FILE *file, const char *path, const rf_tensor *tensor, uint32_t *words,
                       rf_error *error) {
    header given = {0};
    if (!read_header(file, &given))
        return rf_fail(error, RF_ERROR_INPUT,
                       "'%.400s' is not a .npy file of numbers. Write one with numpy.save.", path);
    RF_TRY(check_header(&given, tensor, error));
    const dtype *wanted = dtype_named(tensor->dtype);
    for (size_t i = 0; i < tensor->count; i++) {
        uint64_t bits = 0;
        if (!read_bits(file, given.type->bytes, given.big_endian, &bits))
            return rf_fail(error, RF_ERROR_INPUT, "'%.400s' is cut short. Copy it again.", path);
        double value = element_value(given.type, bits);
        if (!to_word(wanted, value, &words[given.fortran_order ? transposed(tensor, i) : i]))
            return rf_fail(error, RF_ERROR_INPUT, "input '%.100s' holds %.15g, which does not fit in %s",
                           tensor->name, value,
                           wanted->bytes > 4 ? "the 32 bits that kernels compute with" : wanted->name);
    }
    return true;
}

bool read_npy(const char *path, const rf_tensor *tensor, uint32_t *words, rf_error *error) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return rf_fail(error, RF_ERROR_INPUT, "'%.400s' cannot be read: %s", path, strerror(errno));
    bool read = read_array(file, path, tensor, words, error);
    fclose(file);
    return read;
}

void write_npy(FILE *file, const rf_tensor *tensor, const uint32_t *words) {
    const dtype *type = dtype_named(tensor->dtype);
    char shape[SHAPE_TEXT_BYTES], text[SHAPE_TEXT_BYTES + 100];
    shape_text(shape, tensor->shape, tensor->rank);
    int bytes =
        snprintf(text, sizeof text, "{'descr': '%c%c%u', 'fortran_order': False, 'shape': (%s%s), }",
                 type->bytes == 1 ? '|' : '<', type->kind, type->bytes, shape, tensor->rank == 1 ? "," : "");
    // Spaces and a line break bring the elements to an aligned offset.
    bytes += HEADER_ALIGNMENT - (MAGIC_BYTES + 4 + bytes) % HEADER_ALIGNMENT;
    fputs(MAGIC, file);
    write_bits(file, 2, 1); // version 1.0
    write_bits(file, 2, (uint64_t)bytes);
    fprintf(file, "%-*s\n", bytes - 1, text);
    for (size_t i = 0; i < tensor->count; i++)
        write_bits(file, type->bytes, from_word(type, words[i]));
}
