// Outputs that stay on the device, for any later run there. To a run they are buffers like the application's.
#include "frame/frame.h"

static rf_device_tensor *make(rf_frame *frame, const rf_tensor *tensor, rf_error *error) {
    rf_device *device = frame->scope.device;
    rf_region region = {.bytes = rf_aligned(rf_max(tensor->count * rf_type_named(tensor->stored)->bytes, 1))};
    rf_device_tensor *kept;
    if (!rf_place_regions(&frame->scope, &region, 1, RF_HIDDEN, error) ||
        !RF_NEW(&device->pool, kept, 1, error))
        return NULL;
    *kept =
        (rf_device_tensor){.device = device,
                           .tensor = tensor,
                           .range = {region.buffer, region.offset, region.bytes, rf_shader_usage(device)}};
    return RF_NEW(&frame->scope.pool, kept->shape, tensor->rank, error) ? kept : NULL;
}

static rf_bound bound_to(const rf_device_tensor *kept) {
    return (rf_bound){.type = rf_type_named(kept->tensor->stored),
                      .device = kept->range,
                      .room = kept->tensor->shape,
                      .kept = kept};
}

const rf_device_tensor *rf_frame_keep_output(rf_frame *frame, const char *name, rf_error *error) {
    size_t i;
    if (!rf_find_port(frame, true, name, &i, error))
        return NULL;
    if (!frame->kept[i])
        frame->kept[i] = make(frame, &frame->model->contents->outputs[i], error);
    if (frame->kept[i])
        rf_replace_binding(frame, &frame->outputs[i], bound_to(frame->kept[i]));
    return frame->kept[i];
}

static bool refuse(const char *input, const char *cause, rf_error *error) {
    return rf_fail(error, RF_ERROR_INPUT, "the device tensor given for input '%.100s' %s", input, cause);
}

static bool check_open(const rf_device_tensor *kept, const char *input, rf_error *error) {
    return (kept && kept->tensor) ||
           refuse(input, kept ? "has been closed with its model" : "is NULL", error);
}

bool rf_frame_bind_input_tensor(rf_frame *frame, const char *name, const rf_device_tensor *kept,
                                rf_error *error) {
    size_t i;
    RF_TRY(rf_find_port(frame, false, name, &i, error) && check_open(kept, name, error));
    const rf_tensor *wanted = &frame->model->contents->inputs[i], *given = kept->tensor;
    if (kept->device != frame->scope.device)
        return refuse(name, "is on another device. Pass it through the host.", error);
    if (!rf_same(wanted->dtype, given->dtype))
        return rf_fail(error, RF_ERROR_INPUT, "input '%.100s' must be %s, but was given %s", name,
                       wanted->dtype, given->dtype);
    if (wanted->rank != given->rank)
        return rf_misshapen(wanted, given->rank, given->shape, error);
    rf_replace_binding(frame, &frame->inputs[i], bound_to(kept));
    return true;
}

bool rf_check_filled(const rf_device_tensor *kept, const char *input, rf_error *error) {
    return check_open(kept, input, error) &&
           (kept->filled || refuse(input, "holds no value. First finish a run that writes it.", error));
}

void rf_mark_kept(const rf_frame *frame, bool filled) {
    for (size_t i = 0; i < frame->model->contents->output_count; i++) {
        rf_device_tensor *kept = frame->kept[i];
        if (frame->outputs[i].kept && (kept->filled = filled))
            memcpy(kept->shape, frame->outputs[i].shape, kept->tensor->rank * sizeof *kept->shape);
    }
}

void rf_close_kept(const rf_frame *frame) {
    for (size_t i = 0; frame->kept && i < frame->model->contents->output_count; i++)
        if (frame->kept[i])
            frame->kept[i]->tensor = NULL;
}
