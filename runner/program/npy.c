// numpy's .npy files: a magic string, a version, a header that is a Python dictionary, and the elements.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, LONGEST_HEADER = 10000, HEADER_ALIGNMENT = 64 }; // as numpy has them

typedef struct {
    const rf_type *type;
    bool big_endian, fortran_order;
    size_t rank;
    uint64_t shape[RF_HIGHEST_RANK];
} header;

// The text that follows a key of the header, or none.
static const char *after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), " ") : "";
}

static bool parse_shape(header *parsed, const char *text) {
    RF_TRY(*text++ == '(');
    while (*text != ')') {
        char *end;
        RF_TRY(isdigit((unsigned char)*text) && parsed->rank < RF_HIGHEST_RANK);
        parsed->shape[parsed->rank++] = strtoull(text, &end, 10);
        text = end + strspn(end, ", ");
    }
    return true;
}

static bool read_header(FILE *file, header *parsed) {
    char start[MAGIC_BYTES + 2], text[LONGEST_HEADER + 1];
    RF_TRY(fread(start, 1, sizeof start, file) == sizeof start && !memcmp(start, MAGIC, MAGIC_BYTES));
    int version = start[MAGIC_BYTES];
    uint32_t bytes = 0;
    RF_TRY(version >= 1 && version <= 3 && fread(&bytes, version == 1 ? 2 : 4, 1, file));
    RF_TRY(bytes <= LONGEST_HEADER && fread(text, 1, bytes, file) == bytes);
    text[bytes] = '\0';

    char order, kind, size, quote;
    RF_TRY(sscanf(after(text, "'descr':"), "'%c%c%c%c", &order, &kind, &size, &quote) == 4);
    RF_TRY(strchr("<>|", order) && quote == '\'' &&
           (parsed->type = rf_type_of(kind == 'f' && size == '1' ? 'V' : kind, (unsigned)(size - '0'))));
    parsed->big_endian = order == '>';
    const char *fortran = after(text, "'fortran_order':");
    parsed->fortran_order = !strncmp(fortran, "True", 4);
    RF_TRY(parsed->fortran_order || !strncmp(fortran, "False", 5));
    return parse_shape(parsed, after(text, "'shape':"));
}

bool make_array(array *made, const rf_tensor *tensor, const uint64_t *shape, rf_pool *pool, rf_error *error) {
    const rf_type *declared = rf_type_named(tensor->dtype), *stored = rf_type_named(tensor->stored);
    const size_t count = rf_element_count(shape, tensor->rank);
    made->type = rf_convertible(declared, stored) ? declared : stored;
    memcpy(made->shape, shape, tensor->rank * sizeof *shape);
    made->bytes = count * made->type->bytes;
    return (made->data = rf_allocate(pool, count, made->type->bytes, error)) != NULL;
}

static bool check_shape(const header *given, const rf_contents *contents, const rf_tensor *tensor,
                        rf_error *error) {
    RF_TRY(given->rank == tensor->rank || rf_misshapen(tensor, given->rank, given->shape, error));
    for (size_t axis = 0; axis < given->rank; axis++)
        RF_TRY(rf_check_extent(contents, tensor, given->shape, axis, error));
    return true;
}

// A file does not say which of the types that numpy lacks it holds, but only their size.
static bool check_type(header *given, const char *name, const rf_type *wanted, rf_error *error) {
    if (given->type->kind == 'V' && wanted->kind == 'V' && given->type->bytes == wanted->bytes)
        given->type = wanted;
    if (rf_convertible(given->type, wanted) && (given->type->kind == 'b') == (wanted->kind == 'b'))
        return true;
    return rf_fail(error, RF_ERROR_INPUT,
                   "input '%.100s' must be %s, but was given %s. If that is meant, convert it: .astype('%s')",
                   name, wanted->name, given->type->kind == 'V' ? "raw bytes" : given->type->name,
                   wanted->name);
}

// The row-major position of an element of a column-major array.
static size_t transposed(const header *given, size_t position) {
    size_t result = 0;
    for (size_t axis = 0; axis < given->rank; axis++) {
        size_t extent = (size_t)given->shape[axis];
        result = result * extent + position % extent;
        position /= extent;
    }
    return result;
}

static bool read_elements(FILE *file, const char *path, const header *given, const char *name, array *input,
                          rf_error *error) {
    const unsigned width = given->type->bytes;
    for (size_t i = 0; i < input->bytes / input->type->bytes; i++) {
        uint8_t read[8], element[8];
        if (!fread(read, width, 1, file))
            return rf_fail(error, RF_ERROR_INPUT, "'%.400s' is cut short. Copy it again.", path);
        for (unsigned j = 0; j < width; j++)
            element[j] = read[given->big_endian ? width - 1 - j : j];
        uint8_t *place =
            (uint8_t *)input->data + (given->fortran_order ? transposed(given, i) : i) * input->type->bytes;
        double misfit = 0;
        if (!rf_convert(input->type, place, given->type, element, 1, &misfit))
            return rf_fail(error, RF_ERROR_INPUT, "input '%.100s' holds %.15g, which does not fit in %s",
                           name, misfit, input->type->name);
    }
    return true;
}

bool read_npy(const char *path, const rf_contents *contents, const rf_tensor *tensor, array *input,
              rf_pool *pool, rf_error *error) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return rf_fail(error, RF_ERROR_INPUT, "'%.400s' cannot be read: %s", path, strerror(errno));
    header given = {0};
    bool read = read_header(file, &given) ||
                rf_fail(error, RF_ERROR_INPUT,
                        "'%.400s' is not a .npy file of numbers. Write one with numpy.save.", path);
    read = read && check_shape(&given, contents, tensor, error) &&
           make_array(input, tensor, given.shape, pool, error) &&
           check_type(&given, tensor->name, input->type, error) &&
           read_elements(file, path, &given, tensor->name, input, error);
    fclose(file);
    return read;
}

void write_npy(FILE *file, const array *output, size_t rank, const uint64_t *shape) {
    const rf_type *type = output->type;
    char extents[RF_SHAPE_TEXT_BYTES], text[RF_SHAPE_TEXT_BYTES + 100];
    int bytes = snprintf(text, sizeof text, "{'descr': '%c%c%u', 'fortran_order': False, 'shape': (%s%s), }",
                         type->bytes == 1 ? '|' : '<', type->kind, type->bytes,
                         rf_shape_text(extents, shape, rank), rank == 1 ? "," : "");
    // Spaces and a line break bring the elements to an aligned offset.
    bytes += HEADER_ALIGNMENT - (MAGIC_BYTES + 4 + bytes) % HEADER_ALIGNMENT;
    const uint16_t version_and_length[] = {1, (uint16_t)bytes};
    fputs(MAGIC, file);
    fwrite(version_and_length, sizeof version_and_length, 1, file);
    fprintf(file, "%-*s\n", bytes - 1, text);
    fwrite(output->data, type->bytes, rf_element_count(shape, rank), file);
}
