// Recording, submitting and waiting.
#pragma once

#include "scope.h"

// A command pool and a fence.
typedef struct {
    const rf_device *device;
    VkCommandPool pool;
    VkFence fence;
    double last_wait_ms;
} rf_stream;

bool rf_stream_open(rf_stream *stream, rf_scope *scope, rf_error *error);
// Starts a command buffer that lives as long as the stream, and can be submitted any number of times.
bool rf_begin(const rf_stream *stream, VkCommandBuffer *commands, rf_error *error);
bool rf_end(const rf_stream *stream, VkCommandBuffer commands, rf_error *error);
// Submits each of one or more command buffers on its own. Even where it fails, none is left running.
bool rf_execute(rf_stream *stream, const VkCommandBuffer *commands, size_t count, rf_error *error);

// Later dispatches wait for earlier ones, and see what they wrote.
void rf_compute_barrier(const rf_vk *vk, VkCommandBuffer commands);
// Later dispatches and copies, and the host, see all that earlier dispatches and copies wrote.
void rf_full_barrier(const rf_vk *vk, VkCommandBuffer commands);
