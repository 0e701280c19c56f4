#include "device/commands.h"

// Waking from a sleep takes some 0.1 ms, which matters little to a run longer than this.
static const double SHORT_WAIT_MS = 5;

bool rf_stream_open(rf_stream *stream, rf_scope *scope, rf_error *error) {
    stream->device = scope->device;
    const VkCommandPoolCreateInfo pool = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
        .queueFamilyIndex = scope->device->physical.queue_family,
    };
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return RF_CREATE(scope, CommandPool, &pool, &stream->pool, error) &&
           RF_CREATE(scope, Fence, &fence, &stream->fence, error);
}

bool rf_begin(const rf_stream *stream, VkCommandBuffer *commands, bool repeated, rf_error *error) {
    const VkCommandBufferAllocateInfo request = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = stream->pool,
        .commandBufferCount = 1,
    };
    const VkCommandBufferBeginInfo begin = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
        .flags = repeated ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : 0,
    };
    return (*commands || RF_DEVICE_CALL(stream->device, error, AllocateCommandBuffers, &request, commands)) &&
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

static bool submit(rf_stream *stream, const rf_batch *batch, rf_pool *temporary, rf_error *error) {
    const rf_device *device = stream->device;
    const rf_semaphores none = {0}, *wait = batch->wait ? batch->wait : &none,
                        *signal = batch->signal ? batch->signal : &none;
    VkPipelineStageFlags *stages = NULL;
    RF_TRY(!wait->count || RF_NEW(temporary, stages, wait->count, error));
    for (uint32_t i = 0; i < wait->count; i++)
        stages[i] = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = wait->values ? wait->count : 0,
        .pWaitSemaphoreValues = wait->values,
        .signalSemaphoreValueCount = signal->values ? signal->count : 0,
        .pSignalSemaphoreValues = signal->values,
    };
    const VkSubmitInfo submission = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = wait->values || signal->values ? &values : NULL,
        .waitSemaphoreCount = wait->count,
        .pWaitSemaphores = wait->semaphores,
        .pWaitDstStageMask = stages,
        .commandBufferCount = (uint32_t)batch->count,
        .pCommandBuffers = batch->commands,
        .signalSemaphoreCount = signal->count,
        .pSignalSemaphores = signal->semaphores,
    };
    RF_TRY(!batch->awaited || RF_DEVICE_CALL(device, error, ResetFences, 1, &stream->fence));
    return RF_CALL(&device->vk, error, QueueSubmit, device->queue, 1, &submission,
                   batch->awaited ? stream->fence : VK_NULL_HANDLE);
}

static bool drain(const rf_stream *stream) {
    stream->device->vk.QueueWaitIdle(stream->device->queue);
    return false;
}

bool rf_submit(rf_stream *stream, const rf_batch *batch, rf_error *error) {
    rf_pool temporary = {0};
    bool submitted = submit(stream, batch, &temporary, error);
    rf_pool_free(&temporary);
    return submitted || drain(stream);
}

bool rf_wait(rf_stream *stream, rf_error *error) {
    return wait_for_fence(stream, error) || drain(stream);
}

bool rf_execute(rf_stream *stream, VkCommandBuffer commands, rf_error *error) {
    const rf_batch batch = {.commands = &commands, .count = 1, .awaited = true};
    return rf_submit(stream, &batch, error) && rf_wait(stream, error);
}

static void barrier(const rf_vk *vk, VkCommandBuffer commands, VkPipelineStageFlags earlier,
                    VkAccessFlags writes, VkPipelineStageFlags later, VkAccessFlags reads) {
    const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, writes | reads};
    vk->CmdPipelineBarrier(commands, earlier, later, 0, 1, &memory, 0, NULL, 0, NULL);
}

void rf_compute_barrier(const rf_vk *vk, VkCommandBuffer commands, bool for_sizes) {
    VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT;
    if (for_sizes) {
        stages |= VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT;
        reads |= VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_INDIRECT_COMMAND_READ_BIT;
    }
    barrier(vk, commands, stages, VK_ACCESS_SHADER_WRITE_BIT, stages, reads);
}

void rf_full_barrier(const rf_vk *vk, VkCommandBuffer commands) {
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    barrier(vk, commands, stages, VK_ACCESS_MEMORY_WRITE_BIT, stages | VK_PIPELINE_STAGE_HOST_BIT,
            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_HOST_READ_BIT);
}
