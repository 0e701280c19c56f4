// Gives each of a manifest's buffers a region, and its first contents. Weights go from the file to the
// device in pieces, so the host never holds them.
#include <string.h>

#include "model/model.h"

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
    RF_TRY(rf_begin(&up->stream, &up->commands, false, error));
    rf_full_barrier(&up->scope.device->vk, up->commands);
    up->staged_bytes = 0;
    return true;
}

static bool finish(uploader *up, rf_error *error) {
    rf_full_barrier(&up->scope.device->vk, up->commands);
    RF_TRY(!up->staged_bytes || rf_flush(up->scope.device, &up->staging, error));
    return rf_end(&up->stream, up->commands, error) && rf_execute(&up->stream, up->commands, error);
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

// Buffers that are placed together, no two of which share memory.
typedef struct {
    size_t count;
    const rf_buffer **buffers;
    rf_region *regions;
} placing;

static bool fill(const placing *all, rf_bundle *bundle, uploader *up, rf_error *error) {
    const rf_device *device = up->scope.device;
    RF_TRY(rf_stream_open(&up->stream, &up->scope, error) && begin(up, error));
    for (size_t i = 0; i < all->count; i++) {
        const rf_region *region = up->region = &all->regions[i];
        up->filled_bytes = 0;
        if (all->buffers[i]->role != RF_CONSTANT) {
            // New memory may hold anything, and a stray NaN in a padding lane would spread.
            device->vk.CmdFillBuffer(up->commands, region->buffer, region->offset, rf_aligned(region->bytes),
                                     0);
        } else if (region->host) {
            RF_TRY(rf_bundle_read_constant(bundle, all->buffers[i], write_mapped, up, error) &&
                   rf_flush(device, region, error));
        } else {
            RF_TRY(rf_bundle_read_constant(bundle, all->buffers[i], write_staged, up, error));
        }
    }
    return finish(up, error);
}

// `roles` has a bit for each role whose buffers are to be placed.
static bool place(rf_scope *scope, placing *all, unsigned roles, rf_use use, rf_error *error) {
    for (size_t i = 0; i < all->count; i++)
        if (roles >> all->buffers[i]->role & 1)
            all->regions[i].bytes = all->buffers[i]->bytes;
    return rf_place_regions(scope, all->regions, all->count, use, error);
}

static bool place_and_fill(const rf_model *model, rf_scope *scope, placing *all, rf_error *error) {
    bool staging = model->plans->stored->staging, unified = scope->device->info.unified_memory && !staging;
    RF_TRY(place(scope, all, 1 << RF_CONSTANT, staging ? RF_HIDDEN : RF_LOCAL, error));
    RF_TRY(place(scope, all, 1 << RF_ARENA, RF_HIDDEN, error));
    RF_TRY(place(scope, all, ~0u, unified ? RF_UNIFIED : RF_HIDDEN, error));
    uploader up = {.scope = {.device = scope->device}, .staging = {.bytes = STAGING_BYTES}};
    bool filled = !all->count || fill(all, model->bundle, &up, error);
    rf_scope_close(&up.scope);
    return filled;
}

static bool make_room(placing *all, uint64_t count, rf_pool *pool, rf_error *error) {
    *all = (placing){0};
    return RF_NEW(pool, all->buffers, count, error) && RF_NEW(pool, all->regions, count, error);
}

static bool frames_share(const rf_buffer *buffer) {
    return buffer->role == RF_CONSTANT || buffer->role == RF_ARENA || buffer->role == RF_STATE;
}

static bool laid_out_alike(const rf_port *a, const rf_port *b) {
    return a && b && a->stored == b->stored && a->rank == b->rank &&
           !memcmp(a->shape, b->shape, a->rank * sizeof *a->shape);
}

static bool plans_share(const rf_buffer *a, const rf_buffer *b) {
    if (a == b || a->role != b->role || a->bytes != b->bytes)
        return a == b;
    if (a->role == RF_STATE)
        return *a->key && rf_same(a->key, b->key) && laid_out_alike(a->input, b->input);
    return a->role == RF_CONSTANT && a->contents == b->contents;
}

// The place of the buffer whose memory this one uses, or the count.
static size_t find(const placing *all, const rf_buffer *buffer) {
    size_t i = 0;
    while (i < all->count && !plans_share(all->buffers[i], buffer))
        i++;
    return i;
}

bool rf_place_model_buffers(rf_model *model, rf_error *error) {
    rf_loaded_plan *end = model->plans + model->plan_count;
    uint64_t most = 0;
    for (rf_loaded_plan *plan = model->plans; plan < end; plan++)
        most += plan->manifest->buffer_count;
    placing all;
    RF_TRY(make_room(&all, most, &model->scope.pool, error));
    for (rf_loaded_plan *plan = model->plans; plan < end; plan++) {
        RF_TRY(RF_NEW(&model->scope.pool, plan->regions, plan->manifest->buffer_count, error));
        for (size_t i = 0; i < plan->manifest->buffer_count; i++) {
            const rf_buffer *buffer = &plan->manifest->buffers[i];
            if (!frames_share(buffer))
                continue;
            size_t place = find(&all, buffer);
            if (place == all.count)
                all.buffers[all.count++] = buffer;
            plan->regions[i] = &all.regions[place];
        }
    }
    return place_and_fill(model, &model->scope, &all, error);
}

bool rf_place_frame_buffers(const rf_model *model, const rf_loaded_plan *plan, rf_scope *scope,
                            rf_region *regions, rf_error *error) {
    const rf_manifest *manifest = plan->manifest;
    placing all;
    RF_TRY(make_room(&all, manifest->buffer_count, &scope->pool, error));
    for (size_t i = 0; i < manifest->buffer_count; i++)
        if (!plan->regions[i])
            all.buffers[all.count++] = &manifest->buffers[i];
    RF_TRY(place_and_fill(model, scope, &all, error));
    for (size_t i = 0, own = 0; i < manifest->buffer_count; i++)
        regions[i] = plan->regions[i] ? *plan->regions[i] : all.regions[own++];
    return true;
}
