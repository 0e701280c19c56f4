// A run's shapes: the inputs', which choose its plan, and the outputs', which its kernels derive.
#include "frame/frame.h"

// Of a cache that holds nothing, only the length is known. The other inputs give its other extents.
static bool is_known(const rf_frame *frame, size_t input, size_t axis) {
    const rf_tensor *tensor = &frame->model->contents->inputs[input];
    const rf_bound *bound = &frame->inputs[input];
    return bound->type || !tensor->is_state || axis == tensor->state_axis || bound->shape[tensor->state_axis];
}

static bool take_shape(rf_frame *frame, size_t input, rf_error *error) {
    const rf_contents *contents = frame->model->contents;
    const rf_tensor *tensor = &contents->inputs[input];
    const rf_bound *bound = &frame->inputs[input];
    const bool carried = !bound->type && frame->model->held[input].output != RF_NONE;
    if (!bound->type && !carried && tensor->count)
        return rf_fail(error, RF_ERROR_INPUT, "no array was given for the input '%.100s'", tensor->name);
    RF_TRY(!bound->kept || rf_check_filled(bound->kept, tensor->name, error));
    memcpy(bound->shape,
           carried       ? frame->model->held[input].shape
           : bound->kept ? bound->kept->shape
                         : bound->asked,
           tensor->rank * sizeof *bound->shape);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        RF_TRY(!is_known(frame, input, axis) || rf_check_extent(contents, tensor, bound->shape, axis, error));
    return true;
}

static bool check_bytes(const rf_tensor *tensor, const rf_bound *bound, rf_error *error) {
    char text[RF_SHAPE_TEXT_BYTES];
    if (!bound->type || bound->device.buffer)
        return true;
    const size_t bytes = rf_element_count(bound->shape, tensor->rank) * bound->type->bytes;
    return bytes == bound->bytes ||
           rf_fail(error, RF_ERROR_INPUT,
                   "input '%.100s' is %s [%.300s], which is %zu bytes, but was given %zu. Set its shape: "
                   "rf_frame_set_shape",
                   tensor->name, bound->type->name, rf_shape_text(text, bound->shape, tensor->rank), bytes,
                   bound->bytes);
}

// Finds the size that the inputs give a dimension. One that none has is at its most.
static bool write_dimension(const rf_frame *frame, rf_setup *setup, const rf_placed_dimension *dimension,
                            rf_error *error) {
    const rf_ports *inputs = &setup->plan->manifest->inputs;
    const char *first = NULL;
    size_t first_axis = 0;
    uint64_t size = dimension->range.most;
    for (size_t i = 0; i < inputs->count; i++) {
        const rf_port *port = &inputs->items[i];
        for (size_t axis = 0; axis < port->rank; axis++) {
            const uint64_t given = frame->inputs[i].shape[axis];
            if (port->live[axis] != dimension->offset || !is_known(frame, i, axis))
                continue;
            if (first && given != size)
                return rf_fail(error, RF_ERROR_INPUT,
                               "the inputs disagree on '%.100s': '%.100s' has %" PRIu64
                               " on axis %zu, and '%.100s' has %" PRIu64 " on axis %zu",
                               dimension->range.name, first, size, first_axis, port->name, given, axis);
            RF_TRY(rf_check_range(port->name, axis, given, &dimension->range, error));
            first = port->name, first_axis = axis, size = given;
        }
    }
    const int32_t word = (int32_t)size;
    memcpy(setup->first_sizes + dimension->offset, &word, sizeof word);
    return true;
}

static bool holds_inputs(const rf_frame *frame, rf_setup *setup, rf_error *error) {
    const rf_manifest *manifest = setup->plan->manifest;
    char text[RF_SHAPE_TEXT_BYTES];
    for (size_t i = 0; i < manifest->inputs.count; i++) {
        const rf_port *port = &manifest->inputs.items[i];
        const uint64_t *shape = frame->inputs[i].shape;
        for (size_t axis = 0; axis < port->rank; axis++)
            if (port->live[axis] == RF_NONE && shape[axis] != port->shape[axis] && is_known(frame, i, axis))
                return rf_fail(error, RF_ERROR_INPUT,
                               "input '%.100s' must have %" PRIu64 " on axis %zu, but was given [%.300s]",
                               port->name, port->shape[axis], axis, rf_shape_text(text, shape, port->rank));
    }
    for (size_t i = 0; i < manifest->dimension_count; i++)
        RF_TRY(write_dimension(frame, setup, &manifest->dimensions[i], error));
    return true;
}

bool rf_choose_setup(rf_frame *frame, rf_error *error) {
    const rf_model *model = frame->model;
    for (size_t i = 0; i < model->contents->input_count; i++)
        RF_TRY(take_shape(frame, i, error));
    rf_error causes;
    rf_fail(&causes, RF_ERROR_INPUT, "none of the model's plans holds these shapes together:");
    for (rf_setup *setup = frame->setups; setup < frame->setups + model->plan_count; setup++) {
        rf_error cause;
        if (holds_inputs(frame, setup, &cause)) {
            for (size_t i = 0; i < model->contents->input_count; i++)
                RF_TRY(check_bytes(&model->contents->inputs[i], &frame->inputs[i], error));
            frame->current = setup;
            return true;
        }
        if (model->plan_count == 1)
            causes = cause;
        else
            rf_explain(&causes, "\n  %.500s", cause.message);
    }
    *error = causes;
    return false;
}

bool rf_read_shapes(rf_frame *frame, rf_error *error) {
    const rf_ports *outputs = &frame->current->plan->manifest->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        const rf_port *port = &outputs->items[i];
        for (size_t axis = 0; axis < port->rank; axis++) {
            const int64_t size = port->live[axis] == RF_NONE
                                     ? (int64_t)port->shape[axis]
                                     : rf_word(rf_seen_sizes(frame->current), port->live[axis]);
            if (size < 0 || (uint64_t)size > port->shape[axis])
                return rf_fail(error, RF_ERROR_DEVICE,
                               "the run left '%.100s' with %" PRId64
                               " on axis %zu, which has room for %" PRIu64 ". Compile the model again.",
                               port->name, size, axis, port->shape[axis]);
            frame->outputs[i].shape[axis] = (uint64_t)size;
        }
    }
    return true;
}
