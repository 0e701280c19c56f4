// Stands between the library and the driver, to behave as hardware may and software drivers never do.
#pragma once

#include <stdbool.h>
#include <vulkan/vulkan.h>

typedef struct {
    bool no_timestamps;     // the queue has none
    bool frozen_timestamps; // all read the same
    bool incoherent;        // the host's view of memory changes only by flushing and invalidating
    bool uncached;          // no memory is quick for the host to read
    bool discrete;          // it says that it is a discrete GPU
    bool wrong_shuffles;    // a shuffle by a mask takes that for a lane
    bool wrong_matrices;    // cooperative matrices take signed bytes for unsigned
    bool no_matrices;       // a shader that has cooperative matrices does not compile
    bool wrong_size;        // it claims subgroups of twice their size, and offers both sizes
    int failing_call;       // that call, of those that can fail, runs out of memory; they count from 1
    int calls, submissions, live_objects, pipelines, fence_polls;
    uint64_t copied_bytes; // by all the copies that have been recorded
} driver_quirks;

extern driver_quirks quirks;
PFN_vkVoidFunction quirky_instance_function(VkInstance instance, const char *name);
