// Recording, submitting and waiting.
#pragma once

#include "device/scope.h"

// A command pool and a fence.
typedef struct {
    const rf_device *device;
    VkCommandPool pool;
    VkFence fence;
    double last_wait_ms;
} rf_stream;

bool rf_stream_open(rf_stream *stream, rf_scope *scope, rf_error *error);
// Starts to record a command buffer anew. If there is none yet, it makes one that lives as long as the
// stream. A `repeated` one may be in several places of a submission.
bool rf_begin(const rf_stream *stream, VkCommandBuffer *commands, bool repeated, rf_error *error);
bool rf_end(const rf_stream *stream, VkCommandBuffer commands, rf_error *error);

typedef struct {
    const VkCommandBuffer *commands;
    size_t count;
    const rf_semaphores *wait, *signal; // or NULL
    bool awaited;                       // rf_wait will be called for it
} rf_batch;

// Where these fail, nothing is left running.
bool rf_submit(rf_stream *stream, const rf_batch *batch, rf_error *error);
bool rf_wait(rf_stream *stream, rf_error *error);
// Submits one command buffer and waits.
bool rf_execute(rf_stream *stream, VkCommandBuffer commands, rf_error *error);

// Later dispatches wait for earlier ones, and see what they wrote: `for_sizes`, as uniforms and counts too.
void rf_compute_barrier(const rf_vk *vk, VkCommandBuffer commands, bool for_sizes);
// All later commands, the application's too, and the host see all that earlier ones wrote.
void rf_full_barrier(const rf_vk *vk, VkCommandBuffer commands);
