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
    X(PipelineLayout) X(QueryPool)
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
COUNTED_DESTROY(ShaderModule)

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *description,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *module) {
    enum { SHUFFLE = 345, SHUFFLE_XOR = 346, MATRIX_PRODUCT = 4459 };
    FAIL_IN_TURN;
    VkShaderModuleCreateInfo changed = *description;
    uint32_t *code = memcpy(malloc(changed.codeSize), changed.pCode, changed.codeSize);
    bool refused = false;
    for (size_t at = 5; at < changed.codeSize / 4; at += code[at] >> 16) {
        uint32_t opcode = code[at] & 0xFFFF;
        if (quirks.wrong_shuffles && opcode == SHUFFLE_XOR)
            code[at] += SHUFFLE - SHUFFLE_XOR;
        refused |= quirks.no_matrices && opcode == MATRIX_PRODUCT;
        if (quirks.wrong_matrices && opcode == MATRIX_PRODUCT && code[at] >> 16 == 7)
            code[at + 6] = 0; // no operand is signed
    }
    changed.pCode = code;
    VkResult result = refused ? VK_ERROR_UNKNOWN : vkCreateShaderModule(device, &changed, allocator, module);
    quirks.live_objects += !refused;
    free(code);
    return result;
}

static void CmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                          const VkBufferCopy *ranges) {
    for (uint32_t i = 0; i < count; i++)
        quirks.copied_bytes += ranges[i].size;
    vkCmdCopyBuffer(commands, from, to, count, ranges);
}

static VkResult GetFenceStatus(VkDevice device, VkFence fence) {
    quirks.fence_polls++;
    return vkGetFenceStatus(device, fence);
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    vkGetPhysicalDeviceProperties(device, properties);
    if (quirks.discrete)
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

// The library asks for one struct at a time.
static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all) {
    vkGetPhysicalDeviceProperties2(device, all);
    VkStructureType type = quirks.wrong_size ? ((VkBaseOutStructure *)all->pNext)->sType : 0;
    if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
        ((VkPhysicalDeviceSubgroupProperties *)all->pNext)->subgroupSize *= 2;
    if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES)
        ((VkPhysicalDeviceSubgroupSizeControlProperties *)all->pNext)->maxSubgroupSize *= 2;
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *descriptions,
                                       const VkAllocationCallbacks *allocator, VkPipeline *pipelines) {
    FAIL_IN_TURN;
    quirks.live_objects += count;
    quirks.pipelines += count;
    VkComputePipelineCreateInfo only = *descriptions;
    if (quirks.wrong_size)
        only.stage.pNext = NULL;
    return vkCreateComputePipelines(device, cache, count, &only, allocator, pipelines);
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
    KINDS(OFFER_BOTH) OFFER_BOTH(ShaderModule) OFFER(GetFenceStatus) OFFER(CmdCopyBuffer)
    OFFER(CreateComputePipelines) OFFER(DestroyPipeline) OFFER(QueueSubmit) OFFER(GetQueryPoolResults)
    OFFER(AllocateMemory) OFFER(FreeMemory) OFFER(MapMemory)
    OFFER(FlushMappedMemoryRanges) OFFER(InvalidateMappedMemoryRanges)
    return vkGetDeviceProcAddr(device, name);
}

PFN_vkVoidFunction quirky_instance_function(VkInstance instance, const char *name) {
    OFFER(GetDeviceProcAddr) OFFER(GetPhysicalDeviceQueueFamilyProperties)
    OFFER(GetPhysicalDeviceMemoryProperties) OFFER(GetPhysicalDeviceProperties)
    OFFER(GetPhysicalDeviceProperties2)
    return vkGetInstanceProcAddr(instance, name);
}
// clang-format on
