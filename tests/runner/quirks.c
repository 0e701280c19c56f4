#include "quirks.h"

#include <stdlib.h>
#include <string.h>

driver_quirks quirks;

static struct mapping {
    VkDeviceMemory memory;
    VkDeviceSize bytes;
    char *device, *host;
} mappings[64];

static struct mapping *mapping_of(VkDeviceMemory memory) {
    for (size_t i = 0; i < sizeof mappings / sizeof *mappings; i++)
        if (mappings[i].memory == memory)
            return &mappings[i];
    abort();
}

#define FAIL_IN_TURN                                                                                         \
    if (++quirks.calls == quirks.failing_call)                                                               \
    return VK_ERROR_OUT_OF_DEVICE_MEMORY

// clang-format off
#define KINDS(X) \
    X(Buffer) X(BufferView) X(CommandPool) X(DescriptorPool) X(DescriptorSetLayout) X(Fence) \
    X(PipelineLayout) X(QueryPool) X(ShaderModule)
// clang-format on
#define COUNTED_DESTROY(kind)                                                                                \
    static void Destroy##kind(VkDevice device, Vk##kind object, const VkAllocationCallbacks *allocator) {    \
        quirks.live_objects--;                                                                               \
        vkDestroy##kind(device, object, allocator);                                                          \
    }
#define COUNTED(kind)                                                                                        \
    COUNTED_DESTROY(kind)                                                                                    \
    static VkResult Create##kind(VkDevice device, const Vk##kind##CreateInfo *description,                   \
                                 const VkAllocationCallbacks *allocator, Vk##kind *object) {                 \
        FAIL_IN_TURN;                                                                                        \
        quirks.live_objects++;                                                                               \
        return vkCreate##kind(device, description, allocator, object);                                       \
    }
KINDS(COUNTED)
COUNTED_DESTROY(Pipeline)

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *descriptions,
                                       const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    FAIL_IN_TURN;
    quirks.live_objects += count;
    return vkCreateComputePipelines(device, cache, count, descriptions, allocator, pipelines);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence) {
    FAIL_IN_TURN;
    quirks.submissions++;
    return vkQueueSubmit(queue, count, submissions, fence);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *request,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    FAIL_IN_TURN;
    quirks.live_objects++;
    VkResult result = vkAllocateMemory(device, request, allocator, memory);
    *mapping_of(VK_NULL_HANDLE) = (struct mapping){.memory = *memory, .bytes = request->allocationSize};
    // New memory may hold anything.
    void *data;
    if (vkMapMemory(device, *memory, 0, VK_WHOLE_SIZE, 0, &data) == VK_SUCCESS) {
        memset(data, 0xFF, request->allocationSize);
        vkUnmapMemory(device, *memory);
    }
    return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *allocator) {
    quirks.live_objects--;
    free(mapping_of(memory)->host);
    *mapping_of(memory) = (struct mapping){0};
    vkFreeMemory(device, memory, allocator);
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize bytes,
                          VkMemoryMapFlags flags, void **data) {
    FAIL_IN_TURN;
    VkResult result = vkMapMemory(device, memory, offset, bytes, flags, data);
    if (quirks.incoherent) {
        struct mapping *mapping = mapping_of(memory);
        mapping->device = *data;
        *data = mapping->host = memset(malloc(mapping->bytes), 0xFF, mapping->bytes);
    }
    return result;
}

static VkResult FlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange *range) {
    struct mapping *mapping = mapping_of(range->memory);
    if (mapping->host)
        memcpy(mapping->device + range->offset, mapping->host + range->offset, range->size);
    return vkFlushMappedMemoryRanges(device, count, range);
}

static VkResult InvalidateMappedMemoryRanges(VkDevice device, uint32_t count,
                                             const VkMappedMemoryRange *range) {
    VkResult result = vkInvalidateMappedMemoryRanges(device, count, range);
    struct mapping *mapping = mapping_of(range->memory);
    if (mapping->host)
        memcpy(mapping->host + range->offset, mapping->device + range->offset, range->size);
    return result;
}

static VkResult GetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count,
                                    size_t bytes, void *data, VkDeviceSize stride, VkQueryResultFlags flags) {
    if (quirks.no_timestamps)
        abort();
    VkResult result = vkGetQueryPoolResults(device, pool, first, count, bytes, data, stride, flags);
    if (quirks.frozen_timestamps)
        memset(data, 7, bytes);
    return result;
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice device, uint32_t *count,
                                                   VkQueueFamilyProperties *families) {
    vkGetPhysicalDeviceQueueFamilyProperties(device, count, families);
    for (uint32_t i = 0; families && quirks.no_timestamps && i < *count; i++)
        families[i].timestampValidBits = 0;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device,
                                              VkPhysicalDeviceMemoryProperties *memory) {
    vkGetPhysicalDeviceMemoryProperties(device, memory);
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
        if (quirks.incoherent)
            memory->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
        if (quirks.uncached)
            memory->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    }
}

#define OFFER(function)                                                                                      \
    if (!strcmp(name, "vk" #function))                                                                       \
        return (PFN_vkVoidFunction)function;
#define OFFER_BOTH(kind) OFFER(Create##kind) OFFER(Destroy##kind)

// clang-format off
static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    KINDS(OFFER_BOTH)
    OFFER(CreateComputePipelines) OFFER(DestroyPipeline) OFFER(QueueSubmit) OFFER(GetQueryPoolResults)
    OFFER(AllocateMemory) OFFER(FreeMemory) OFFER(MapMemory)
    OFFER(FlushMappedMemoryRanges) OFFER(InvalidateMappedMemoryRanges)
    return vkGetDeviceProcAddr(device, name);
}

PFN_vkVoidFunction quirky_instance_function(VkInstance instance, const char *name) {
    OFFER(GetDeviceProcAddr) OFFER(GetPhysicalDeviceQueueFamilyProperties)
    OFFER(GetPhysicalDeviceMemoryProperties)
    return vkGetInstanceProcAddr(instance, name);
}
// clang-format on
