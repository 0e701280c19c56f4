// An open device: the library's own, or the application's.
#pragma once

#include "device/info.h"

struct rf_device {
    rf_pool pool;
    rf_vk vk;
    bool owned; // the instance and the device are destroyed with it
    VkInstance instance;
    rf_physical physical;
    VkDevice handle;
    VkQueue queue;
    rf_info info;
    VkPipelineCache cache;
    rf_pool saved_cache;
    char *description;     // made when it is first asked for
    uint64_t probed_trips; // a loop has been asked to make this many
    bool probed_matrices;
    bool clock_confirmed; // its timestamps have agreed with the wall clock over a long run
};

// Adds a line to the refusal for each thing that the manifest needs and the device lacks (requirements.c).
bool rf_meets_requirements(const rf_info *info, const rf_manifest *manifest, rf_error *refusal);

// Makes `cache` (cache.c).
bool rf_open_cache(rf_device *device, rf_error *error);
