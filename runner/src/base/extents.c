#include "base/extents.h"

const char *rf_shape_text(char text[RF_SHAPE_TEXT_BYTES], const uint64_t *shape, size_t rank) {
    int used = 0;
    *text = '\0';
    for (size_t axis = 0; axis < rank; axis++)
        used += snprintf(text + used, (size_t)(RF_SHAPE_TEXT_BYTES - used), "%s%" PRIu64, axis ? ", " : "",
                         shape[axis]);
    return text;
}

size_t rf_element_count(const uint64_t *shape, size_t rank) {
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        if (!shape[axis])
            return 0;
        count = count > SIZE_MAX / 8 / shape[axis] ? SIZE_MAX : count * (size_t)shape[axis];
    }
    return count;
}

bool rf_check_range(const char *input, size_t axis, uint64_t size, const rf_dimension *range,
                    rf_error *error) {
    const bool over = size > range->most;
    return (range->least <= size && !over) ||
           rf_fail(error, RF_ERROR_INPUT,
                   "input '%.100s' has %" PRIu64
                   " on axis %zu, but the model was compiled for '%.100s' of at %s %" PRIu64
                   ". Compile it with a wider range, such as --dim %.100s=%" PRIu64 "..%" PRIu64,
                   input, size, axis, range->name, over ? "most" : "least", over ? range->most : range->least,
                   range->name, rf_min(size, range->least), rf_max(size, range->most));
}

bool rf_misshapen(const rf_tensor *tensor, size_t rank, const uint64_t *given, rf_error *error) {
    char text[RF_SHAPE_TEXT_BYTES];
    rf_fail(error, RF_ERROR_INPUT, "input '%.100s' must have the shape [", tensor->name);
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        const char *name = tensor->axes[axis];
        rf_explain(error, "%s%.100s", axis ? ", " : "",
                   !name   ? rf_shape_text(text, &tensor->shape[axis], 1)
                   : *name ? name
                           : "?");
    }
    return rf_explain(error, "], but was given [%.300s]", rf_shape_text(text, given, rank));
}

bool rf_check_extent(const rf_contents *contents, const rf_tensor *tensor, const uint64_t *shape, size_t axis,
                     rf_error *error) {
    const char *name = tensor->axes[axis];
    for (size_t i = 0; name && i < contents->dimension_count; i++)
        if (rf_same(contents->dimensions[i].name, name))
            RF_TRY(rf_check_range(tensor->name, axis, shape[axis], &contents->dimensions[i], error));
    return (name ? shape[axis] <= tensor->shape[axis] : shape[axis] == tensor->shape[axis]) ||
           rf_misshapen(tensor, tensor->rank, shape, error);
}

bool rf_varies(const rf_tensor *tensor) {
    for (size_t axis = 0; axis < tensor->rank; axis++)
        if (tensor->axes[axis])
            return true;
    return false;
}
