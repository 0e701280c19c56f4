// The Vulkan that an application has anyway: a device, buffers, and what one frame in flight needs.
#pragma once

#include <vulkan/vulkan.h>

#include <ridgefuse.h> // after Vulkan's header

typedef struct {
    rf_vulkan vulkan;
    VkDeviceQueueCreateInfo queue;
    VkDeviceCreateInfo description;
    VkCommandPool pool;
} gpu;

typedef struct {
    rf_vulkan_buffer range;
    VkDeviceMemory memory;
    void *mapped; // if it was made for the host
} gpu_buffer;

typedef struct {
    gpu_buffer captured, picture; // what the camera writes, and its copy in the device's own memory
    VkCommandBuffer commands;
    VkSemaphore copied;
    VkFence ended;
} gpu_slot;

// Ends the program unless the call succeeded.
void must(VkResult result);
void gpu_open(gpu *own);
void gpu_close(gpu *own);
gpu_slot gpu_make_slot(const gpu *own, size_t picture_bytes);
void gpu_free_slot(const gpu *own, const gpu_slot *slot);
