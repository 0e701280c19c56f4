// Gives each of a manifest's buffers a region, and its first contents. Weights go from the file to the
// device in pieces, so the host never holds them.
#include <string.h>

#include "model.h"

enum { STAGING_BYTES = 4 << 20 };

typedef struct {
    rf_scope scope;
    rf_stream stream;
    VkCommandBuffer commands; // being recorded
    rf_region staging;        // made when it is first needed
    uint64_t staged_bytes;
    const rf_region *region; // being filled
    uint64_t filled_bytes;
} uploader;

static bool begin(uploader *up, rf_error *error) {
    RF_TRY(rf_begin(&up->stream, &up->commands, error));
    rf_full_barrier(&up->scope.device->vk, up->commands);
    up->staged_bytes = 0;
    return true;
}

static bool finish(uploader *up, rf_error *error) {
    rf_full_barrier(&up->scope.device->vk, up->commands);
    RF_TRY(!up->staged_bytes || rf_flush(up->scope.device, &up->staging, error));
    return rf_end(&up->stream, up->commands, error) && rf_execute(&up->stream, &up->commands, 1, error);
}

static bool write_mapped(void *state, const uint8_t *data, size_t bytes, rf_error *error) {
    (void)error;
    uploader *up = state;
    memcpy(up->region->host + up->filled_bytes, data, bytes);
    up->filled_bytes += bytes;
    return true;
}

static bool write_staged(void *state, const uint8_t *data, size_t bytes, rf_error *error) {
    uploader *up = state;
    RF_TRY(rf_place_regions(&up->scope, &up->staging, 1, RF_UPLOAD, error));
    while (bytes) {
        if (up->staged_bytes == up->staging.bytes)
            RF_TRY(finish(up, error) && begin(up, error));
        size_t taken = (size_t)rf_min(bytes, up->staging.bytes - up->staged_bytes);
        memcpy(up->staging.host + up->staged_bytes, data, taken);
        const VkBufferCopy copy = {up->staged_bytes, up->region->offset + up->filled_bytes, taken};
        up->scope.device->vk.CmdCopyBuffer(up->commands, up->staging.buffer, up->region->buffer, 1, &copy);
        up->staged_bytes += taken;
        up->filled_bytes += taken;
        data += taken;
        bytes -= taken;
    }
    return true;
}

static bool fill(const rf_model *model, rf_bundle *bundle, uploader *up, rf_error *error) {
    RF_TRY(rf_stream_open(&up->stream, &up->scope, error) && begin(up, error));
    for (size_t i = 0; i < model->manifest->buffer_count; i++) {
        const rf_region *region = up->region = &model->regions[i];
        up->filled_bytes = 0;
        if (model->manifest->buffers[i].role != RF_CONSTANT) {
            // New memory may hold anything, and a stray NaN in a padding lane would spread.
            model->device->vk.CmdFillBuffer(up->commands, region->buffer, region->offset,
                                            rf_aligned(region->bytes), 0);
        } else if (region->host) {
            RF_TRY(rf_bundle_read_constant(bundle, i, write_mapped, up, error) &&
                   rf_flush(model->device, region, error));
        } else {
            RF_TRY(rf_bundle_read_constant(bundle, i, write_staged, up, error));
        }
    }
    return finish(up, error);
}

// `roles` has a bit for each role whose buffers are to be placed.
static bool place(rf_model *model, unsigned roles, rf_use use, rf_error *error) {
    const rf_manifest *manifest = model->manifest;
    for (size_t i = 0; i < manifest->buffer_count; i++)
        if (roles >> manifest->buffers[i].role & 1)
            model->regions[i].bytes = manifest->buffers[i].bytes;
    return rf_place_regions(&model->scope, model->regions, manifest->buffer_count, use, error);
}

bool rf_place_buffers(rf_model *model, rf_bundle *bundle, rf_error *error) {
    bool staging = bundle && bundle->staging, unified = model->device->info.unified_memory && !staging;
    RF_TRY(RF_NEW(&model->scope.pool, model->regions, model->manifest->buffer_count, error));
    RF_TRY(place(model, 1 << RF_CONSTANT, staging ? RF_HIDDEN : RF_LOCAL, error));
    RF_TRY(place(model, 1 << RF_ARENA, RF_HIDDEN, error));
    RF_TRY(place(model, 1 << RF_INPUT | 1 << RF_OUTPUT | 1 << RF_STATUS, unified ? RF_UNIFIED : RF_HIDDEN,
                 error));

    uploader up = {.scope = {.device = model->scope.device}, .staging = {.bytes = STAGING_BYTES}};
    bool filled = fill(model, bundle, &up, error);
    rf_scope_close(&up.scope);
    return filled;
}
