// What the application binds to a frame, checked as far as it can be before a run.
#include "frame/frame.h"

// The inputs or the outputs.
typedef struct {
    const char *what;
    size_t count;
    const rf_tensor *tensors;
    rf_bound *bound;
} side;

static side inputs_of(const rf_frame *frame) {
    const rf_contents *contents = frame->model->contents;
    return (side){"input", contents->input_count, contents->inputs, frame->inputs};
}

static side outputs_of(const rf_frame *frame) {
    const rf_contents *contents = frame->model->contents;
    return (side){"output", contents->output_count, contents->outputs, frame->outputs};
}

static void ask_largest(rf_bound *bound, const rf_tensor *tensor) {
    memcpy(bound->asked, tensor->shape, tensor->rank * sizeof *bound->asked);
}

static bool make_shapes(side all, rf_pool *pool, rf_error *error) {
    for (size_t i = 0; i < all.count; i++) {
        RF_TRY(RF_NEW(pool, all.bound[i].asked, all.tensors[i].rank, error) &&
               RF_NEW(pool, all.bound[i].shape, all.tensors[i].rank, error));
        ask_largest(&all.bound[i], &all.tensors[i]);
    }
    return true;
}

bool rf_make_bindings(rf_frame *frame, rf_error *error) {
    const rf_contents *contents = frame->model->contents;
    rf_pool *pool = &frame->scope.pool;
    return RF_NEW(pool, frame->inputs, contents->input_count, error) &&
           RF_NEW(pool, frame->outputs, contents->output_count, error) &&
           RF_NEW(pool, frame->kept, contents->output_count, error) &&
           make_shapes(inputs_of(frame), pool, error) && make_shapes(outputs_of(frame), pool, error);
}

// The place of the tensor of that name, or the count.
static size_t place_of(side all, const char *name) {
    size_t i = 0;
    while (i < all.count && !(name && rf_same(all.tensors[i].name, name)))
        i++;
    return i;
}

static bool find(side all, const char *name, size_t *place, rf_error *error) {
    if ((*place = place_of(all, name)) < all.count)
        return true;
    rf_fail(error, RF_ERROR_INPUT, "the model has no %s named '%.100s'. It has", all.what, name ? name : "");
    for (size_t i = 0; i < all.count; i++)
        rf_explain(error, "%s '%.100s'", i ? "," : "", all.tensors[i].name);
    return rf_explain(error, "%s.", all.count ? "" : " none");
}

bool rf_check_idle(const rf_frame *frame, rf_error *error) {
    return frame->stage != RF_SUBMITTED ||
           rf_fail(error, RF_ERROR_INPUT,
                   "this frame has been submitted. Call rf_frame_finish first, or use another frame.");
}

bool rf_find_port(const rf_frame *frame, bool is_output, const char *name, size_t *place, rf_error *error) {
    return rf_check_idle(frame, error) &&
           find(is_output ? outputs_of(frame) : inputs_of(frame), name, place, error);
}

void rf_replace_binding(rf_frame *frame, rf_bound *bound, rf_bound given) {
    // A handle that is given again may be that of a new buffer.
    for (size_t i = 0; (bound->device.buffer || given.device.buffer) && i < frame->model->plan_count; i++)
        frame->setups[i].ready = false;
    given.asked = bound->asked;
    given.shape = bound->shape;
    *bound = given;
    frame->stage = RF_IDLE;
}

static bool check_type(const char *what, const rf_tensor *tensor, const rf_bound *given, const char *dtype,
                       rf_error *error) {
    const rf_type *declared = rf_type_named(tensor->dtype), *stored = rf_type_named(tensor->stored);
    const rf_type *wanted = !given->device.buffer && rf_convertible(declared, stored) ? declared : stored;
    return given->type == wanted || given->type == stored ||
           rf_fail(error, RF_ERROR_INPUT, "%s '%.100s' must be %s%s, but was given %.30s", what, tensor->name,
                   wanted == declared ? "" : "bound as the device holds it, as ", wanted->name, dtype);
}

static bool check_bytes(const char *what, const rf_tensor *tensor, const rf_bound *given, rf_error *error) {
    char shape[RF_SHAPE_TEXT_BYTES];
    const size_t bytes = tensor->count * given->type->bytes;
    if (given->bytes != bytes && (given->device.buffer || !rf_varies(tensor)))
        return rf_fail(error, RF_ERROR_INPUT,
                       "%s '%.100s' is %s [%.300s], which is %zu bytes, but was given %zu", what,
                       tensor->name, given->type->name, rf_shape_text(shape, tensor->shape, tensor->rank),
                       bytes, given->bytes);
    return !given->bytes || given->data || given->device.buffer ||
           rf_fail(error, RF_ERROR_INPUT, "%s '%.100s' was given a null pointer or buffer", what,
                   tensor->name);
}

static bool bind(rf_frame *frame, side all, const char *name, const char *dtype, rf_bound given,
                 rf_error *error) {
    size_t i;
    RF_TRY(rf_check_idle(frame, error) && find(all, name, &i, error));
    dtype = dtype ? dtype : "no type";
    given.type = rf_type_named(dtype);
    RF_TRY(check_type(all.what, &all.tensors[i], &given, dtype, error) &&
           check_bytes(all.what, &all.tensors[i], &given, error));
    given.room = all.tensors[i].shape;
    rf_replace_binding(frame, &all.bound[i], given);
    return true;
}

bool rf_frame_bind_input(rf_frame *frame, const char *name, const char *dtype, const void *data, size_t bytes,
                         rf_error *error) {
    return bind(frame, inputs_of(frame), name, dtype, (rf_bound){.data = (uint8_t *)data, .bytes = bytes},
                error);
}

bool rf_frame_bind_output(rf_frame *frame, const char *name, const char *dtype, void *data, size_t bytes,
                          rf_error *error) {
    return bind(frame, outputs_of(frame), name, dtype, (rf_bound){.data = data, .bytes = bytes}, error);
}

static rf_bound on_device(const rf_vulkan_buffer *buffer) {
    return (rf_bound){.device = *buffer, .bytes = (size_t)rf_min(buffer->bytes, SIZE_MAX)};
}

bool rf_frame_bind_input_buffer(rf_frame *frame, const char *name, const char *dtype,
                                const rf_vulkan_buffer *buffer, rf_error *error) {
    return bind(frame, inputs_of(frame), name, dtype, on_device(buffer), error);
}

bool rf_frame_bind_output_buffer(rf_frame *frame, const char *name, const char *dtype,
                                 const rf_vulkan_buffer *buffer, rf_error *error) {
    return bind(frame, outputs_of(frame), name, dtype, on_device(buffer), error);
}

bool rf_frame_set_shape(rf_frame *frame, const char *name, size_t rank, const uint64_t *shape,
                        rf_error *error) {
    const side all = inputs_of(frame);
    size_t i;
    RF_TRY(rf_check_idle(frame, error) && find(all, name, &i, error));
    if (rank != all.tensors[i].rank)
        return rf_fail(error, RF_ERROR_INPUT, "input '%.100s' has %zu axes, but was given %zu", name,
                       all.tensors[i].rank, rank);
    for (size_t axis = 0; axis < rank; axis++)
        all.bound[i].asked[axis] = shape[axis];
    return true;
}

bool rf_frame_unbind(rf_frame *frame, const char *name, rf_error *error) {
    const side inputs = inputs_of(frame), outputs = outputs_of(frame);
    const size_t input = place_of(inputs, name), output = place_of(outputs, name);
    RF_TRY(rf_check_idle(frame, error));
    if (input == inputs.count && output == outputs.count)
        return rf_fail(error, RF_ERROR_INPUT, "the model has no input or output named '%.100s'",
                       name ? name : "");
    if (input < inputs.count)
        rf_replace_binding(frame, &inputs.bound[input], (rf_bound){0});
    if (output < outputs.count)
        rf_replace_binding(frame, &outputs.bound[output], (rf_bound){0});
    return true;
}

const uint64_t *rf_frame_shape(const rf_frame *frame, const char *name) {
    const side all = outputs_of(frame);
    const size_t i = place_of(all, name);
    return i < all.count ? all.bound[i].shape : NULL;
}

static bool bind_words(rf_frame *frame, side all, size_t i, const void *words, rf_error *error) {
    const rf_tensor *tensor = &all.tensors[i];
    const rf_type *word = rf_type_of(tensor->is_float ? 'f' : 'i', 4);
    if (words && !rf_convertible(word, rf_type_named(tensor->stored)))
        return rf_fail(error, RF_ERROR_INPUT,
                       "%s '%.100s' is %s, which has no form as words. Bind it to a frame: rf_frame_bind_%s",
                       all.what, tensor->name, tensor->stored, all.what);
    rf_replace_binding(
        frame, &all.bound[i],
        (rf_bound){.type = words ? word : NULL, .data = (uint8_t *)words, .bytes = 4 * tensor->count});
    ask_largest(&all.bound[i], tensor);
    return true;
}

bool rf_bind_words(rf_frame *frame, const void *const *inputs, void *const *outputs, rf_error *error) {
    RF_TRY(rf_check_idle(frame, error));
    for (size_t i = 0; i < frame->model->contents->input_count; i++)
        RF_TRY(bind_words(frame, inputs_of(frame), i, inputs ? inputs[i] : NULL, error));
    for (size_t i = 0; i < frame->model->contents->output_count; i++)
        RF_TRY(bind_words(frame, outputs_of(frame), i, outputs ? outputs[i] : NULL, error));
    return true;
}
