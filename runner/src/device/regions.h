// Device memory: a few large blocks, each one allocation under one VkBuffer, cut into regions.
#pragma once

#include "device/scope.h"

typedef enum {
    RF_HIDDEN,   // for shaders, and never mapped
    RF_LOCAL,    // the same memory, but mapped if it happens to be visible
    RF_UNIFIED,  // for shaders and the host
    RF_UPLOAD,   // for copies to the device
    RF_READBACK, // for copies from it
} rf_use;

typedef struct {
    uint64_t bytes;
    uint64_t offset; // in the block
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDeviceAddress address; // of the region, where the device has addresses
    uint8_t *host;           // likewise, where it is mapped
    bool coherent, cached;
} rf_region;

// Gives memory to each of the regions that has a size but no memory yet.
bool rf_place_regions(rf_scope *scope, rf_region *regions, size_t count, rf_use use, rf_error *error);
// That of every region for shaders.
VkBufferUsageFlags rf_shader_usage(const rf_device *device);
// Call after the host has written.
bool rf_flush(const rf_device *device, const rf_region *region, rf_error *error);
// Call before the host reads.
bool rf_invalidate(const rf_device *device, const rf_region *region, rf_error *error);

static inline uint64_t rf_aligned(uint64_t bytes) {
    return (bytes + RF_ALIGNMENT_BYTES - 1) / RF_ALIGNMENT_BYTES * RF_ALIGNMENT_BYTES;
}
