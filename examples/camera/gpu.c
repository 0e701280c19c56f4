#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

void must(VkResult result) {
    if (result < 0) {
        fprintf(stderr, "error: a call of Vulkan failed with %d\n", result);
        exit(3);
    }
}

static uint32_t compute_family(VkPhysicalDevice device) {
    VkQueueFamilyProperties families[16];
    uint32_t count = 16, family = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
    while (family + 1 < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        family++;
    return family;
}

// It enables no optional feature, so a bundle needs a plan that requires none, such as that for "portable".
void gpu_open(gpu *own) {
    static const float priority = 1;
    rf_vulkan *vulkan = &own->vulkan;
    *vulkan = (rf_vulkan){.get_instance_proc_addr = vkGetInstanceProcAddr,
                          .api_version = VK_API_VERSION_1_1,
                          .created_with = &own->description};
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = vulkan->api_version};
    const VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                           .pApplicationInfo = &application};
    uint32_t count = 1;
    must(vkCreateInstance(&instance, NULL, &vulkan->instance));
    must(vkEnumeratePhysicalDevices(vulkan->instance, &count, &vulkan->physical_device));
    must(count ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED);

    vulkan->queue_family = compute_family(vulkan->physical_device);
    own->queue = (VkDeviceQueueCreateInfo){VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = vulkan->queue_family, .queueCount = 1,
                                           .pQueuePriorities = &priority};
    own->description = (VkDeviceCreateInfo){VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                            .pQueueCreateInfos = &own->queue};
    must(vkCreateDevice(vulkan->physical_device, &own->description, NULL, &vulkan->device));
    vkGetDeviceQueue(vulkan->device, vulkan->queue_family, 0, &vulkan->queue);
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = vulkan->queue_family};
    must(vkCreateCommandPool(vulkan->device, &pool, NULL, &own->pool));
}

void gpu_close(gpu *own) {
    vkDestroyCommandPool(own->vulkan.device, own->pool, NULL);
    vkDestroyDevice(own->vulkan.device, NULL);
    vkDestroyInstance(own->vulkan.instance, NULL);
}

static gpu_buffer make_buffer(const rf_vulkan *vulkan, size_t bytes, VkBufferUsageFlags usage,
                              VkMemoryPropertyFlags wanted) {
    gpu_buffer made = {.range = {.bytes = bytes, .usage = usage}};
    const VkBufferCreateInfo description = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
                                            .usage = usage};
    must(vkCreateBuffer(vulkan->device, &description, NULL, &made.range.buffer));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetBufferMemoryRequirements(vulkan->device, made.range.buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(vulkan->physical_device, &memory);
    uint32_t type = 0; // Vulkan promises that there is one
    while (!(needs.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & wanted) != wanted)
        type++;
    const VkMemoryAllocateInfo request = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type};
    must(vkAllocateMemory(vulkan->device, &request, NULL, &made.memory));
    must(vkBindBufferMemory(vulkan->device, made.range.buffer, made.memory, 0));
    if (wanted & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)
        must(vkMapMemory(vulkan->device, made.memory, 0, VK_WHOLE_SIZE, 0, &made.mapped));
    return made;
}

gpu_slot gpu_make_slot(const gpu *own, size_t picture_bytes) {
    const rf_vulkan *vulkan = &own->vulkan;
    const VkBufferUsageFlags copied = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    const VkBufferUsageFlags read_in_place =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT;
    gpu_slot slot = {
        .captured = make_buffer(vulkan, picture_bytes, copied,
                                VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT),
        .picture =
            make_buffer(vulkan, picture_bytes, copied | read_in_place, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT),
    };
    const VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                  .commandPool = own->pool, .commandBufferCount = 1};
    const VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    must(vkAllocateCommandBuffers(vulkan->device, &commands, &slot.commands));
    must(vkCreateSemaphore(vulkan->device, &semaphore, NULL, &slot.copied));
    must(vkCreateFence(vulkan->device, &fence, NULL, &slot.ended));
    return slot;
}

static void free_buffer(VkDevice device, const gpu_buffer *buffer) {
    vkDestroyBuffer(device, buffer->range.buffer, NULL);
    vkFreeMemory(device, buffer->memory, NULL);
}

void gpu_free_slot(const gpu *own, const gpu_slot *slot) {
    free_buffer(own->vulkan.device, &slot->captured);
    free_buffer(own->vulkan.device, &slot->picture);
    vkDestroySemaphore(own->vulkan.device, slot->copied, NULL);
    vkDestroyFence(own->vulkan.device, slot->ended, NULL);
}
