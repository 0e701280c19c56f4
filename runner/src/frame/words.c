// The status and sizes buffers: the words through which the host and a run's kernels talk.
#include "frame/frame.h"

enum { LARGEST_UPDATE_BYTES = 1 << 16 }; // Vulkan's

static bool has_words(const rf_buffer *buffer) {
    return buffer->role == RF_STATUS || buffer->role == RF_SIZES;
}

static bool is_staged(const rf_setup *setup, size_t buffer) {
    return has_words(&setup->plan->manifest->buffers[buffer]) && !setup->own[buffer].cached;
}

bool rf_place_words(rf_frame *frame, rf_setup *setup, rf_error *error) {
    const rf_manifest *manifest = setup->plan->manifest;
    for (size_t i = 0; i < manifest->buffer_count; i++)
        if (is_staged(setup, i))
            setup->downloads[i].bytes = setup->own[i].bytes;
    RF_TRY(rf_place_regions(&frame->scope, setup->downloads, manifest->buffer_count, RF_READBACK, error));
    return manifest->sizes == RF_NONE ||
           RF_NEW(&frame->scope.pool, setup->first_sizes, setup->own[manifest->sizes].bytes, error);
}

void rf_record_first_words(const rf_setup *setup, VkCommandBuffer commands) {
    const rf_vk *vk = &setup->bound.device->vk;
    const rf_manifest *manifest = setup->plan->manifest;
    for (size_t i = 0; i < manifest->buffer_count; i++) {
        const rf_region *region = &setup->own[i];
        if (manifest->buffers[i].role == RF_STATUS)
            vk->CmdFillBuffer(commands, region->buffer, region->offset, region->bytes, 0);
        for (uint64_t done = 0; i == manifest->sizes && done < region->bytes; done += LARGEST_UPDATE_BYTES)
            vk->CmdUpdateBuffer(commands, region->buffer, region->offset + done,
                                rf_min(region->bytes - done, LARGEST_UPDATE_BYTES),
                                setup->first_sizes + done);
    }
}

bool rf_record_word_copies(const rf_setup *setup, VkCommandBuffer commands) {
    bool copied = false;
    for (size_t i = 0; i < setup->plan->manifest->buffer_count; i++) {
        const rf_region *from = &setup->own[i], *to = &setup->downloads[i];
        if (is_staged(setup, i)) {
            const VkBufferCopy copy = {from->offset, to->offset, from->bytes};
            setup->bound.device->vk.CmdCopyBuffer(commands, from->buffer, to->buffer, 1, &copy);
            copied = true;
        }
    }
    return copied;
}

static bool report(const rf_manifest *manifest, uint64_t offset, int32_t word, rf_error *error) {
    for (size_t i = 0; i < manifest->fault_count; i++) {
        const rf_fault *fault = &manifest->faults[i];
        if (fault->offset != offset)
            continue;
        rf_fail(error, RF_ERROR_INPUT, "%s", fault->message);
        return fault->outgrown &&
               rf_explain(error, "\nThis run needed '%.100s' to be %" PRId32 ".", fault->outgrown, word);
    }
    return rf_fail(error, RF_ERROR_INPUT, "a kernel reported a fault in status word %" PRIu64, offset / 4);
}

bool rf_check_words(const rf_frame *frame, rf_error *error) {
    const rf_setup *setup = frame->current;
    const rf_manifest *manifest = setup->plan->manifest;
    for (size_t i = 0; i < manifest->buffer_count; i++) {
        const rf_region *seen = rf_host_side(setup, setup->downloads, i);
        RF_TRY(!has_words(&manifest->buffers[i]) || rf_invalidate(frame->scope.device, seen, error));
        for (uint64_t offset = 0; manifest->buffers[i].role == RF_STATUS && offset < seen->bytes; offset += 4)
            if (rf_word(seen->host, offset))
                return report(manifest, offset, rf_word(seen->host, offset), error);
    }
    return true;
}

const uint8_t *rf_seen_sizes(const rf_setup *setup) {
    const uint64_t sizes = setup->plan->manifest->sizes;
    return sizes == RF_NONE ? NULL : rf_host_side(setup, setup->downloads, sizes)->host;
}
