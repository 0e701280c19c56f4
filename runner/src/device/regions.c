#include "device/regions.h"

enum { BLOCK_BYTES = 256 << 20 }; // a larger region gets a block of its own
enum { COPIED = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT };

// Types with any other property (protected, lazy, AMD's uncached) are never used.
enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    KNOWN = LOCAL | VISIBLE | COHERENT | CACHED,
};

static const struct {
    uint32_t needed, liked, disliked;
} PREFERENCES[] = {
    [RF_HIDDEN] = {0, LOCAL, VISIBLE}, // a discrete GPU's host-visible window may be only 256 MiB
    [RF_LOCAL] = {0, LOCAL, VISIBLE},
    [RF_UNIFIED] = {VISIBLE, LOCAL | CACHED, 0},
    [RF_UPLOAD] = {VISIBLE, COHERENT, LOCAL | CACHED},
    [RF_READBACK] = {VISIBLE, CACHED, LOCAL}, // reading uncached memory is some 30 times slower
};

static int bit_count(uint32_t bits) {
    return bits ? 1 + bit_count(bits & (bits - 1)) : 0;
}

// The best of the allowed types, or -1. Of equals it takes the first, since drivers list the fastest first.
static int best_type(const VkPhysicalDeviceMemoryProperties *memory, uint32_t allowed, rf_use use) {
    int best = -1, best_score = 0;
    for (int i = 0; i < (int)memory->memoryTypeCount; i++) {
        uint32_t flags = memory->memoryTypes[i].propertyFlags, needed = PREFERENCES[use].needed;
        if (!(allowed >> i & 1) || (flags & needed) != needed || (flags | KNOWN) != KNOWN)
            continue;
        int score =
            4 * bit_count(flags & PREFERENCES[use].liked) - bit_count(flags & PREFERENCES[use].disliked);
        if (best < 0 || score > best_score)
            best = i, best_score = score;
    }
    return best;
}

static bool allocate(rf_scope *scope, rf_region *block, rf_use use, bool addressed, uint32_t *flags,
                     rf_error *error) {
    const rf_device *device = scope->device;
    const rf_physical *physical = &device->physical;
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->handle, block->buffer, &needs);
    const VkMemoryAllocateFlagsInfo address = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT,
    };
    int type = best_type(&physical->memory, needs.memoryTypeBits, use);
    if (type < 0)
        return rf_fail(error, RF_ERROR_DEVICE,
                       "the device has no suitable kind of memory. Use another device.");
    for (;;) {
        const VkMemoryAllocateInfo request = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                              addressed ? &address : NULL, needs.size, (uint32_t)type};
        VkResult result = device->vk.AllocateMemory(device->handle, &request, NULL, &block->memory);
        *flags = physical->memory.memoryTypes[type].propertyFlags;
        needs.memoryTypeBits &= ~(1u << type);
        type = best_type(&physical->memory, needs.memoryTypeBits, use);
        // An integrated GPU's own heap may be a small part of the same RAM, so any other will do.
        // A discrete GPU would read the others over its bus, far slower than was predicted.
        if (result == VK_SUCCESS || type < 0 ||
            physical->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU)
            return rf_succeeded(result, "vkAllocateMemory", error) &&
                   rf_own(scope, RF_KIND_Memory, (uint64_t)block->memory, error);
    }
}

VkBufferUsageFlags rf_shader_usage(const rf_device *device) {
    return COPIED | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
           VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT |
           (device->info.device_address ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0);
}

// Makes a region that is a whole block.
static bool make_block(rf_scope *scope, rf_region *block, rf_use use, rf_error *error) {
    const rf_device *device = scope->device;
    bool for_shaders = use != RF_UPLOAD && use != RF_READBACK,
         addressed = for_shaders && device->info.device_address;
    const VkBufferCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = block->bytes,
        .usage = for_shaders ? rf_shader_usage(device) : COPIED,
    };
    uint32_t flags = 0;
    RF_TRY(RF_CREATE(scope, Buffer, &description, &block->buffer, error));
    RF_TRY(allocate(scope, block, use, addressed, &flags, error));
    RF_TRY(RF_DEVICE_CALL(device, error, BindBufferMemory, block->buffer, block->memory, 0));
    if (addressed) {
        const VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL,
                                                 block->buffer};
        block->address = device->vk.GetBufferDeviceAddress(device->handle, &query);
    }
    if (use != RF_HIDDEN && flags & VISIBLE) {
        void *host;
        RF_TRY(RF_DEVICE_CALL(device, error, MapMemory, block->memory, 0, VK_WHOLE_SIZE, 0, &host));
        block->host = host;
        block->coherent = flags & COHERENT;
        block->cached = flags & CACHED;
    }
    return true;
}

static uint64_t missing_bytes(const rf_region *region) {
    return region->buffer ? 0 : rf_aligned(region->bytes);
}

bool rf_place_regions(rf_scope *scope, rf_region *regions, size_t count, rf_use use, rf_error *error) {
    rf_region rest = {0}; // of the latest block
    for (size_t i = 0; i < count; i++) {
        uint64_t room_bytes = missing_bytes(&regions[i]);
        if (!room_bytes)
            continue;
        if (!rest.bytes) {
            rest = (rf_region){.bytes = room_bytes};
            for (size_t j = i + 1; j < count && rest.bytes + missing_bytes(&regions[j]) <= BLOCK_BYTES; j++)
                rest.bytes += missing_bytes(&regions[j]);
            RF_TRY(make_block(scope, &rest, use, error));
        }
        uint64_t bytes = regions[i].bytes;
        regions[i] = rest;
        regions[i].bytes = bytes;
        rest.bytes -= room_bytes;
        rest.offset += room_bytes;
        rest.address += room_bytes;
        rest.host = rest.host ? rest.host + room_bytes : NULL;
    }
    return true;
}

static VkMappedMemoryRange atoms(const rf_region *region) {
    return (VkMappedMemoryRange){VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, NULL, region->memory, region->offset,
                                 rf_aligned(region->bytes)};
}

bool rf_flush(const rf_device *device, const rf_region *region, rf_error *error) {
    const VkMappedMemoryRange range = atoms(region);
    return region->coherent || RF_DEVICE_CALL(device, error, FlushMappedMemoryRanges, 1, &range);
}

bool rf_invalidate(const rf_device *device, const rf_region *region, rf_error *error) {
    const VkMappedMemoryRange range = atoms(region);
    return region->coherent || RF_DEVICE_CALL(device, error, InvalidateMappedMemoryRanges, 1, &range);
}
