// A run's inputs, outputs and status words, as the host sees them.
#include <string.h>

#include "model.h"

static bool is_status(const rf_model *model, size_t buffer) {
    return model->manifest->buffers[buffer].role == RF_STATUS;
}

// The buffer's own region where the host can use that quickly, and else the size of a staging copy.
static rf_region host_side(const rf_model *model, uint64_t buffer) {
    const rf_region *own = &model->regions[buffer];
    return own->cached ? *own : (rf_region){.bytes = own->bytes};
}

static bool is_staged(const rf_model *model, const rf_region *sides, size_t buffer) {
    return sides[buffer].bytes && !model->regions[buffer].cached;
}

bool rf_place_ports(rf_model *model, rf_error *error) {
    const rf_manifest *manifest = model->manifest;
    size_t count = manifest->buffer_count;
    RF_TRY(RF_NEW(&model->scope.pool, model->written, count, error) &&
           RF_NEW(&model->scope.pool, model->read, count, error));
    for (size_t i = 0; i < manifest->inputs.count; i++)
        model->written[manifest->inputs.buffers[i]] = host_side(model, manifest->inputs.buffers[i]);
    for (size_t i = 0; i < manifest->outputs.count; i++)
        model->read[manifest->outputs.buffers[i]] = host_side(model, manifest->outputs.buffers[i]);
    for (size_t i = 0; i < count; i++)
        if (is_status(model, i))
            model->read[i] = host_side(model, i);
    RF_TRY(rf_place_regions(&model->scope, model->written, count, RF_UPLOAD, error));
    RF_TRY(rf_place_regions(&model->scope, model->read, count, RF_READBACK, error));
    for (size_t i = 0; i < count; i++) // a buffer may be longer than its tensor
        if (model->written[i].bytes)
            memset(model->written[i].host, 0, (size_t)model->written[i].bytes);
    return true;
}

static void record_copy(const rf_vk *vk, VkCommandBuffer commands, const rf_region *from,
                        const rf_region *to) {
    const VkBufferCopy copy = {from->offset, to->offset, from->bytes};
    vk->CmdCopyBuffer(commands, from->buffer, to->buffer, 1, &copy);
}

void rf_record_before(const rf_model *model, VkCommandBuffer commands) {
    const rf_vk *vk = &model->device->vk;
    rf_full_barrier(vk, commands);
    for (size_t i = 0; i < model->manifest->buffer_count; i++) {
        const rf_region *region = &model->regions[i];
        if (is_status(model, i))
            vk->CmdFillBuffer(commands, region->buffer, region->offset, region->bytes, 0);
        else if (is_staged(model, model->written, i))
            record_copy(vk, commands, &model->written[i], region);
    }
    rf_full_barrier(vk, commands);
}

void rf_record_after(const rf_model *model, VkCommandBuffer commands) {
    const rf_vk *vk = &model->device->vk;
    bool copied = false;
    rf_full_barrier(vk, commands);
    for (size_t i = 0; i < model->manifest->buffer_count; i++) {
        if (is_staged(model, model->read, i)) {
            record_copy(vk, commands, &model->regions[i], &model->read[i]);
            copied = true;
        }
    }
    if (copied)
        rf_full_barrier(vk, commands);
}

bool rf_write_inputs(const rf_model *model, const void *const *inputs, rf_error *error) {
    const rf_ports *ports = &model->manifest->inputs;
    for (size_t i = 0; i < ports->count; i++) {
        const rf_tensor *tensor = &ports->tensors[i];
        const rf_region *region = &model->written[ports->buffers[i]];
        if (tensor->count && !(inputs && inputs[i]))
            return rf_fail(error, RF_ERROR_INPUT, "no array was given for the input '%.100s'", tensor->name);
        if (tensor->count)
            memcpy(region->host, inputs[i], 4 * tensor->count);
        RF_TRY(rf_flush(model->device, region, error));
    }
    return true;
}

static bool check_status(const rf_manifest *manifest, const rf_region *status, rf_error *error) {
    for (uint64_t offset = 0; offset < status->bytes; offset += 4) {
        if (!memcmp(status->host + offset, "\0\0\0", 4))
            continue;
        for (size_t i = 0; i < manifest->fault_count; i++)
            if (manifest->faults[i].offset == offset)
                return rf_fail(error, RF_ERROR_INPUT, "%s", manifest->faults[i].message);
        return rf_fail(error, RF_ERROR_INPUT, "a kernel reported a fault in status word %" PRIu64,
                       offset / 4);
    }
    return true;
}

bool rf_read_outputs(const rf_model *model, void *const *outputs, rf_error *error) {
    const rf_manifest *manifest = model->manifest;
    for (size_t i = 0; i < manifest->buffer_count; i++) {
        RF_TRY(!model->read[i].bytes || rf_invalidate(model->device, &model->read[i], error));
        RF_TRY(!is_status(model, i) || check_status(manifest, &model->read[i], error));
    }
    const rf_ports *ports = &manifest->outputs;
    for (size_t i = 0; i < ports->count; i++)
        if (outputs && outputs[i])
            memcpy(outputs[i], model->read[ports->buffers[i]].host, 4 * ports->tensors[i].count);
    return true;
}
