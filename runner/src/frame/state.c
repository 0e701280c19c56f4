// Caches that stay on the device: what one run's output appended to is the next one's input.
#include "frame/frame.h"

bool rf_find_state(rf_model *model, rf_error *error) {
    const rf_contents *contents = model->contents;
    RF_TRY(RF_NEW(&model->scope.pool, model->held, contents->input_count, error));
    for (size_t i = 0; i < contents->input_count; i++) {
        rf_held *held = &model->held[i];
        held->output = RF_NONE;
        // Any plan tells which output it is. Those that do not append in place are copied from.
        for (size_t j = 0; model->bundle && j < model->bundle->plan_count && held->output == RF_NONE; j++)
            held->output = rf_appending_output(&model->bundle->plans[j].manifest, i);
        model->has_state |= held->output != RF_NONE;
        RF_TRY(RF_NEW(&model->scope.pool, held->shape, contents->inputs[i].rank, error));
    }
    return true;
}

bool rf_check_state_free(const rf_model *model, const rf_frame *allowed, rf_error *error) {
    for (size_t i = 0; model->has_state && i < RF_MOST_FRAMES; i++) {
        const rf_frame *frame = model->frames[i];
        if (frame && frame != allowed && (frame->stage == RF_SUBMITTED || frame->stage == RF_RECORDED))
            return rf_fail(
                error, RF_ERROR_INPUT,
                "frame %zu is still appending to the model's caches. Call rf_frame_finish on it first.", i);
    }
    return true;
}

void rf_keep_state(const rf_frame *frame) {
    const rf_setup *setup = frame->current;
    for (size_t i = 0; i < frame->model->contents->input_count; i++) {
        rf_held *held = &frame->model->held[i];
        if (held->output == RF_NONE)
            continue;
        held->port = &setup->plan->manifest->outputs.items[held->output];
        held->region = setup->own[held->port->buffer];
        memcpy(held->shape, frame->outputs[held->output].shape, held->port->rank * sizeof *held->shape);
    }
}

static uint64_t *length_of(const rf_model *model, size_t input) {
    const rf_tensor *tensor = &model->contents->inputs[input];
    return tensor->is_state ? &model->held[input].shape[tensor->state_axis] : NULL;
}

uint64_t rf_model_state_length(const rf_model *model) {
    uint64_t longest = 0;
    for (size_t i = 0; i < model->contents->input_count; i++)
        longest = length_of(model, i) ? rf_max(longest, *length_of(model, i)) : longest;
    return longest;
}

bool rf_model_cut_state(rf_model *model, uint64_t length, rf_error *error) {
    RF_TRY(rf_check_state_free(model, NULL, error));
    if (length > rf_model_state_length(model))
        return rf_fail(error, RF_ERROR_INPUT,
                       "the model's caches are %" PRIu64 " long, so they cannot be cut back to %" PRIu64,
                       rf_model_state_length(model), length);
    for (size_t i = 0; i < model->contents->input_count; i++)
        if (length_of(model, i))
            *length_of(model, i) = rf_min(*length_of(model, i), length);
    return true;
}
