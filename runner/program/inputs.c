// The arrays that a run is given: from files, or zeros.
#include "program.h"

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

bool find_dimension(const rf_contents *contents, const array *inputs, const char *name, uint64_t *size) {
    for (size_t i = 0; i < contents->input_count; i++) {
        const rf_tensor *tensor = &contents->inputs[i];
        for (size_t axis = 0; axis < tensor->rank; axis++) {
            const bool empty_cache = tensor->is_state && !inputs[i].data && axis == tensor->state_axis;
            if (*name && tensor->axes[axis] && rf_same(tensor->axes[axis], name) &&
                (inputs[i].data || empty_cache)) {
                *size = empty_cache ? 0 : inputs[i].shape[axis];
                return true;
            }
        }
    }
    return false;
}

// A dimension that no array has yet is at its most.
static bool make_zeros(const rf_contents *contents, array *inputs, size_t index, rf_pool *pool,
                       rf_error *error) {
    const rf_tensor *tensor = &contents->inputs[index];
    uint64_t shape[RF_HIGHEST_RANK];
    for (size_t axis = 0; axis < tensor->rank; axis++)
        if (!tensor->axes[axis] || !find_dimension(contents, inputs, tensor->axes[axis], &shape[axis]))
            shape[axis] = tensor->shape[axis];
    return make_array(&inputs[index], tensor, shape, pool, error);
}

bool read_inputs(const arguments *given, const rf_contents *contents, array *inputs, const char **paths,
                 rf_pool *pool, rf_error *error) {
    for (size_t i = 0; i < given->input_count; i++) {
        size_t index = 0;
        const char *path;
        RF_TRY(find_input(contents, given->inputs[i], &index, &path, error));
        if (paths[index])
            return rf_fail(error, RF_ERROR_INPUT, "the input '%.100s' was given twice",
                           contents->inputs[index].name);
        paths[index] = path;
    }
    for (size_t i = 0; i < contents->input_count; i++)
        RF_TRY(!paths[i] || read_npy(paths[i], contents, &contents->inputs[i], &inputs[i], pool, error));
    for (size_t i = 0; i < contents->input_count; i++) {
        if (paths[i] || contents->inputs[i].is_state)
            continue;
        if (!given->zeros)
            return rf_fail(
                error, RF_ERROR_INPUT,
                "no array was given for the input '%.100s'. Add --input NAME=FILE.npy, or --zeros.",
                contents->inputs[i].name);
        RF_TRY(make_zeros(contents, inputs, i, pool, error));
    }
    return true;
}
