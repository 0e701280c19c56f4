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
    char *description;     // made when it is first asked for
    uint64_t probed_trips; // a loop has been asked to make this many
    bool probed_matrices;
    bool clock_confirmed; // its timestamps have agreed with the wall clock over a long run
};

// These correct `info` with what the device really does (probes.c). Subgroups are probed when it is opened.
bool rf_probe_subgroups(rf_device *device, rf_error *error);
// The rest takes longer, so it waits until it is needed: as far as `needs` go, or with NULL all of it.
bool rf_probe_needs(rf_device *device, const rf_requirements *needs, rf_error *error);
// Refuses, with every reason, a manifest that needs more than the device has (requirements.c).
bool rf_check_requirements(const rf_device *device, const rf_manifest *manifest, rf_error *error);
