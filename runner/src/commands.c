#include "commands.h"

// Waking from a sleep takes some 0.1 ms, which matters little to a run longer than this.
static const double SHORT_WAIT_MS = 5;

bool rf_stream_open(rf_stream *stream, rf_scope *scope, rf_error *error) {
    stream->device = scope->device;
    const VkCommandPoolCreateInfo pool = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
        .queueFamilyIndex = scope->device->physical.queue_family,
    };
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return RF_CREATE(scope, CommandPool, &pool, &stream->pool, error) &&
           RF_CREATE(scope, Fence, &fence, &stream->fence, error);
}

bool rf_begin(const rf_stream *stream, VkCommandBuffer *commands, rf_error *error) {
    const VkCommandBufferAllocateInfo request = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = stream->pool,
        .commandBufferCount = 1,
    };
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return RF_DEVICE_CALL(stream->device, error, AllocateCommandBuffers, &request, commands) &&
           RF_CALL(&stream->device->vk, error, BeginCommandBuffer, *commands, &begin);
}

bool rf_end(const rf_stream *stream, VkCommandBuffer commands, rf_error *error) {
    return RF_CALL(&stream->device->vk, error, EndCommandBuffer, commands);
}

// Spins where the last wait was short, unless the device is the host's own cores.
static bool wait_for_fence(rf_stream *stream, rf_error *error) {
    const rf_device *device = stream->device;
    const double start_ms = rf_now_ms();
    VkResult result = VK_NOT_READY;
    if (stream->last_wait_ms < SHORT_WAIT_MS &&
        device->physical.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU)
        while (result == VK_NOT_READY && rf_now_ms() - start_ms < SHORT_WAIT_MS)
            result = device->vk.GetFenceStatus(device->handle, stream->fence);
    while (result == VK_NOT_READY || result == VK_TIMEOUT)
        result = device->vk.WaitForFences(device->handle, 1, &stream->fence, VK_TRUE, UINT64_MAX);
    stream->last_wait_ms = rf_now_ms() - start_ms;
    return rf_succeeded(result, "vkWaitForFences", error);
}

static bool submit_and_wait(rf_stream *stream, const VkCommandBuffer *commands, size_t count,
                            rf_error *error) {
    const rf_device *device = stream->device;
    RF_TRY(RF_DEVICE_CALL(device, error, ResetFences, 1, &stream->fence));
    for (size_t i = 0; i < count; i++) {
        const VkSubmitInfo submission = {
            .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
            .commandBufferCount = 1,
            .pCommandBuffers = &commands[i],
        };
        VkFence fence = i + 1 == count ? stream->fence : VK_NULL_HANDLE;
        RF_TRY(RF_CALL(&device->vk, error, QueueSubmit, device->queue, 1, &submission, fence));
    }
    return wait_for_fence(stream, error);
}

bool rf_execute(rf_stream *stream, const VkCommandBuffer *commands, size_t count, rf_error *error) {
    if (submit_and_wait(stream, commands, count, error))
        return true;
    stream->device->vk.QueueWaitIdle(stream->device->queue);
    return false;
}

static void barrier(const rf_vk *vk, VkCommandBuffer commands, VkPipelineStageFlags earlier,
                    VkAccessFlags writes, VkPipelineStageFlags later, VkAccessFlags reads) {
    const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, writes | reads};
    vk->CmdPipelineBarrier(commands, earlier, later, 0, 1, &memory, 0, NULL, 0, NULL);
}

void rf_compute_barrier(const rf_vk *vk, VkCommandBuffer commands) {
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    barrier(vk, commands, stage, VK_ACCESS_SHADER_WRITE_BIT, stage, VK_ACCESS_SHADER_READ_BIT);
}

void rf_full_barrier(const rf_vk *vk, VkCommandBuffer commands) {
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkAccessFlags reads =
        VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
    barrier(vk, commands, stages, writes, stages | VK_PIPELINE_STAGE_HOST_BIT, reads);
}
