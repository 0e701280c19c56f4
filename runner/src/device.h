// An open device: the library's own, or the application's.
#pragma once

#include "info.h"

struct rf_device {
    rf_pool pool;
    rf_vk vk;
    bool owned; // the instance and the device are destroyed with it
    VkInstance instance;
    rf_physical physical;
    VkDevice handle;
    VkQueue queue;
    rf_info info;
    char *description;
    bool clock_confirmed; // its timestamps have agreed with the wall clock over a long run
};

// Corrects `info` with the loop cap and the subgroups that the device really has (probes.c).
bool rf_probe(rf_device *device, rf_error *error);
// Refuses, with every reason, a manifest that needs more than the device has (requirements.c).
bool rf_check_requirements(const rf_device *device, const rf_manifest *manifest, rf_error *error);
