// Moves a run's inputs and outputs between the plan's buffers and what the application bound.
// Staging memory has the plan's strides, so the host lays an array out in the one pass that copies it.
#include "frame/boxes.h"
#include "frame/frame.h"

// Up to here, copying all of an output costs less than another submission, once its shape is known.
enum { WHOLE_BYTES = 1 << 16 };
enum { VECTOR_BYTES = 16 }; // the widest that a kernel loads

// An input or output of a frame's plan.
typedef struct {
    const rf_tensor *tensor;
    const rf_port *port;
    const rf_bound *bound;
    bool is_output;
} end;

static size_t end_count(const rf_frame *frame) {
    return frame->model->contents->input_count + frame->model->contents->output_count;
}

// The inputs come first.
static end end_at(const rf_frame *frame, const rf_setup *setup, size_t i) {
    const rf_contents *contents = frame->model->contents;
    const rf_manifest *manifest = setup->plan->manifest;
    if (i < contents->input_count)
        return (end){&contents->inputs[i], &manifest->inputs.items[i], &frame->inputs[i], false};
    i -= contents->input_count;
    return (end){&contents->outputs[i], &manifest->outputs.items[i], &frame->outputs[i], true};
}

static const char *what(end each) {
    return each.is_output ? "output" : "input";
}

// The application's buffers

static VkBufferUsageFlags usage_for(unsigned views) {
    VkBufferUsageFlags usage = views >> RF_R32F ? VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT : 0;
    usage |= views >> RF_STORAGE & 1 ? VK_BUFFER_USAGE_STORAGE_BUFFER_BIT : 0;
    usage |= views >> RF_UNIFORM & 1 ? VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT : 0;
    return usage | (views >> RF_ADDRESS & 1 ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0);
}

static bool overlap(const rf_vulkan_buffer *a, const rf_vulkan_buffer *b) {
    return a->buffer == b->buffer && a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

// Whether another of the frame's ports, which is an output, is bound to any of the same bytes.
static bool is_overwritten(const rf_frame *frame, end each) {
    for (size_t i = 0; i < frame->model->contents->output_count; i++)
        if (&frame->outputs[i] != each.bound && overlap(&frame->outputs[i].device, &each.bound->device))
            return true;
    return false;
}

static bool can_use_in_place(const rf_frame *frame, const rf_setup *setup, end each) {
    const rf_buffer *buffer = &setup->plan->manifest->buffers[each.port->buffer];
    const rf_vulkan_buffer *given = &each.bound->device;
    size_t users = 0;
    for (size_t i = 0; i < end_count(frame); i++)
        users += end_at(frame, setup, i).port->buffer == each.port->buffer;
    const uint64_t alignment = buffer->views >> RF_UNIFORM & 1
                                   ? RF_ALIGNMENT_BYTES
                                   : rf_max(frame->scope.device->info.limits.offset_alignment, VECTOR_BYTES);
    return users == 1 && !is_overwritten(frame, each) && !each.tensor->is_state &&
           buffer->role == (each.is_output ? RF_OUTPUT : RF_INPUT) && buffer->written == each.is_output &&
           buffer->bytes <= given->bytes &&
           !memcmp(each.port->shape, each.bound->room, each.port->rank * sizeof *each.port->shape) &&
           !(usage_for(buffer->views) & ~given->usage) && given->offset % alignment == 0;
}

static rf_region region_of(const rf_vulkan_buffer *given) {
    return (rf_region){.bytes = given->bytes, .offset = given->offset, .buffer = given->buffer};
}

static bool adopt(const rf_frame *frame, rf_setup *setup, end each, rf_error *error) {
    const rf_device *device = frame->scope.device;
    const rf_vulkan_buffer *given = &each.bound->device;
    if (each.bound->type != each.port->stored)
        return rf_fail(error, RF_ERROR_INPUT,
                       "on this device %s '%.100s' is held as %s, so it cannot be bound to a buffer of %s",
                       what(each), each.port->name, each.port->stored->name, each.bound->type->name);
    if (each.is_output && is_overwritten(frame, each))
        return rf_fail(error, RF_ERROR_INPUT, "the range of output '%.100s' overlaps another output's",
                       each.port->name);
    if (!can_use_in_place(frame, setup, each))
        return given->usage &
                   (each.is_output ? VK_BUFFER_USAGE_TRANSFER_DST_BIT : VK_BUFFER_USAGE_TRANSFER_SRC_BIT) ||
               rf_fail(error, RF_ERROR_INPUT,
                       "kernels cannot use the buffer of %s '%.100s' in place, and it cannot be copied. "
                       "Create it with VK_BUFFER_USAGE_TRANSFER_%s_BIT.",
                       what(each), each.port->name, each.is_output ? "DST" : "SRC");
    rf_region *region = &setup->regions[each.port->buffer];
    *region = region_of(given);
    if (setup->plan->manifest->buffers[each.port->buffer].views >> RF_ADDRESS & 1) {
        const VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL,
                                                 given->buffer};
        region->address = device->vk.GetBufferDeviceAddress(device->handle, &query) + given->offset;
    }
    return true;
}

bool rf_adopt_buffers(const rf_frame *frame, rf_setup *setup, rf_error *error) {
    memcpy(setup->regions, setup->own, setup->plan->manifest->buffer_count * sizeof *setup->own);
    for (size_t i = 0; i < end_count(frame); i++) {
        const end each = end_at(frame, setup, i);
        RF_TRY(!each.bound->device.buffer || adopt(frame, setup, each, error));
    }
    return true;
}

bool rf_check_inputs_last(const rf_frame *frame, rf_error *error) {
    for (size_t i = 0; i < frame->model->contents->input_count; i++) {
        const end each = end_at(frame, frame->setups, i);
        if (is_overwritten(frame, each))
            return rf_fail(error, RF_ERROR_INPUT,
                           "timing may repeat a run, so no output may overwrite the input '%.100s'",
                           each.port->name);
    }
    return true;
}

static bool is_copied_on_device(const rf_setup *setup, end each) {
    return each.bound->device.buffer && setup->regions[each.port->buffer].buffer != each.bound->device.buffer;
}

// The host's arrays

static bool is_on_host(end each) {
    return each.bound->type && !each.bound->device.buffer;
}

static bool is_staged(const rf_setup *setup, end each) {
    return is_on_host(each) && !setup->own[each.port->buffer].cached;
}

// Whether it is copied only once the run has told its shape.
static bool is_late(const rf_setup *setup, end each) {
    bool live = false;
    for (size_t axis = 0; axis < each.port->rank; axis++)
        live |= each.port->live[axis] != RF_NONE;
    return live && each.is_output && is_staged(setup, each) &&
           setup->own[each.port->buffer].bytes > WHOLE_BYTES;
}

static bool place_staging(rf_frame *frame, rf_error *error) {
    rf_setup *setup = frame->current;
    const size_t count = setup->plan->manifest->buffer_count;
    for (size_t i = 0; i < end_count(frame); i++) {
        const end each = end_at(frame, setup, i);
        if (is_staged(setup, each))
            (each.is_output ? setup->downloads : setup->uploads)[each.port->buffer].bytes =
                setup->own[each.port->buffer].bytes;
    }
    return rf_place_regions(&frame->scope, setup->uploads, count, RF_UPLOAD, error) &&
           rf_place_regions(&frame->scope, setup->downloads, count, RF_READBACK, error);
}

// Between an array and the mapped memory of its port. A float16 overflows to infinity, and a word stands for
// the unsigned integer with its bits.
static bool convert(end each, uint8_t *mapped, rf_error *error) {
    const rf_type *own = each.bound->type, *stored = each.port->stored;
    const uint64_t *live = each.bound->shape, *room = each.port->shape;
    if (!rf_convertible(own, stored))
        return rf_fail(error, RF_ERROR_INPUT,
                       "on this device %s '%.100s' is held as %s, which %s cannot be converted to",
                       what(each), each.port->name, stored->name, own->name);
    if (rf_is_integer(own) && rf_is_integer(stored) && own->bytes == 4 && stored->bytes == 4)
        own = stored;
    double misfit = 0;
    const bool fit = each.is_output ? rf_box_convert((rf_box){each.port->rank, live, room, live}, own,
                                                     each.bound->data, stored, mapped, &misfit)
                                    : rf_box_convert((rf_box){each.port->rank, live, live, room}, stored,
                                                     mapped, own, each.bound->data, &misfit);
    return fit || (stored->kind == 'f' && (each.is_output ? own : stored)->bytes == 2) ||
           rf_fail(error, RF_ERROR_INPUT, "%s '%.100s' holds %.15g, which does not fit in %s", what(each),
                   each.port->name, misfit, (each.is_output ? own : stored)->name);
}

bool rf_write_inputs(rf_frame *frame, rf_error *error) {
    const rf_setup *setup = frame->current;
    RF_TRY(place_staging(frame, error));
    for (size_t i = 0; i < frame->model->contents->input_count; i++) {
        const end each = end_at(frame, setup, i);
        const rf_region *region = rf_host_side(setup, setup->uploads, each.port->buffer);
        if (each.bound->type && each.tensor->is_state) // what was held is about to be overwritten
            frame->model->held[i].shape[each.tensor->state_axis] = 0;
        RF_TRY(!is_on_host(each) ||
               (convert(each, region->host, error) && rf_flush(frame->scope.device, region, error)));
    }
    return true;
}

// Commands

static void record_copy(const rf_frame *frame, VkCommandBuffer commands, end each, rf_box box, rf_region from,
                        rf_region to) {
    rf_box_record_copy(box, each.port->stored->bytes, &frame->scope.device->vk, commands, &from, &to);
}

void rf_record_before(const rf_frame *frame, VkCommandBuffer commands) {
    const rf_vk *vk = &frame->scope.device->vk;
    const rf_setup *setup = frame->current;
    rf_full_barrier(vk, commands);
    rf_record_first_words(setup, commands);
    for (size_t i = 0; i < frame->model->contents->input_count; i++) {
        const end each = end_at(frame, setup, i);
        const rf_held *held = &frame->model->held[i];
        const rf_region own = setup->own[each.port->buffer];
        rf_box box = {each.port->rank, each.bound->shape, each.port->shape, each.port->shape};
        if (is_staged(setup, each)) {
            record_copy(frame, commands, each, box, setup->uploads[each.port->buffer], own);
        } else if (is_copied_on_device(setup, each)) {
            box.from = each.bound->room;
            record_copy(frame, commands, each, box, region_of(&each.bound->device), own);
        } else if (!each.bound->type && held->port &&
                   (held->region.buffer != own.buffer || held->region.offset != own.offset)) {
            box.from =
                held->port->shape; // another plan left the cache, in memory that this one does not share
            record_copy(frame, commands, each, box, held->region, own);
        }
    }
    rf_full_barrier(vk, commands);
}

// Outputs may share a buffer, which is then copied whole and once.
static void record_download(const rf_frame *frame, VkCommandBuffer commands, size_t place, bool late) {
    const rf_setup *setup = frame->current;
    const end each = end_at(frame, setup, place);
    const rf_region from = setup->own[each.port->buffer], to = setup->downloads[each.port->buffer];
    bool shared = false;
    for (size_t i = frame->model->contents->input_count; i < end_count(frame); i++) {
        const end other = end_at(frame, setup, i);
        if (i == place || other.port->buffer != each.port->buffer || !is_staged(setup, other) ||
            is_late(setup, other) != late)
            continue;
        if (i < place)
            return;
        shared = true;
    }
    if (shared) {
        const VkBufferCopy whole = {from.offset, to.offset, from.bytes};
        frame->scope.device->vk.CmdCopyBuffer(commands, from.buffer, to.buffer, 1, &whole);
    } else {
        const uint64_t *room = each.port->shape;
        record_copy(frame, commands, each,
                    (rf_box){each.port->rank, late ? each.bound->shape : room, room, room}, from, to);
    }
}

void rf_record_after(const rf_frame *frame, VkCommandBuffer commands) {
    const rf_vk *vk = &frame->scope.device->vk;
    const rf_setup *setup = frame->current;
    rf_full_barrier(vk, commands);
    bool copied = rf_record_word_copies(setup, commands);
    for (size_t i = frame->model->contents->input_count; i < end_count(frame); i++) {
        const end each = end_at(frame, setup, i);
        const rf_box box = {each.port->rank, each.port->shape, each.port->shape, each.bound->room};
        if (is_copied_on_device(setup, each))
            record_copy(frame, commands, each, box, setup->own[each.port->buffer],
                        region_of(&each.bound->device));
        else if (is_staged(setup, each) && !is_late(setup, each))
            record_download(frame, commands, i, false);
        else
            continue;
        copied = true;
    }
    if (copied)
        rf_full_barrier(vk, commands);
}

static bool download_late(rf_frame *frame, rf_error *error) {
    const rf_vk *vk = &frame->scope.device->vk;
    RF_TRY(rf_begin(&frame->stream, &frame->after, false, error));
    rf_full_barrier(vk, frame->after);
    for (size_t i = 0; i < end_count(frame); i++)
        if (is_late(frame->current, end_at(frame, frame->current, i)))
            record_download(frame, frame->after, i, true);
    rf_full_barrier(vk, frame->after);
    return rf_end(&frame->stream, frame->after, error) && rf_execute(&frame->stream, frame->after, error);
}

static bool check_room(end each, rf_error *error) {
    char text[RF_SHAPE_TEXT_BYTES];
    const size_t bytes = rf_element_count(each.bound->shape, each.port->rank) * each.bound->type->bytes;
    return bytes <= each.bound->bytes ||
           rf_fail(error, RF_ERROR_INPUT,
                   "output '%.100s' is %s [%.300s], which is %zu bytes, but was given room for %zu",
                   each.port->name, each.bound->type->name,
                   rf_shape_text(text, each.bound->shape, each.port->rank), bytes, each.bound->bytes);
}

bool rf_read_outputs(rf_frame *frame, rf_error *error) {
    const rf_setup *setup = frame->current;
    const size_t first = frame->model->contents->input_count;
    bool late = false;
    for (size_t i = first; i < end_count(frame); i++) {
        const end each = end_at(frame, setup, i);
        RF_TRY(!is_on_host(each) || check_room(each, error));
        late |= is_late(setup, each);
    }
    RF_TRY(!late || download_late(frame, error));
    for (size_t i = first; i < end_count(frame); i++) {
        const end each = end_at(frame, setup, i);
        const rf_region *region = rf_host_side(setup, setup->downloads, each.port->buffer);
        RF_TRY(!is_on_host(each) ||
               (rf_invalidate(frame->scope.device, region, error) && convert(each, region->host, error)));
    }
    return true;
}
