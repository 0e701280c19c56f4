// What a physical device says of itself.
#pragma once

#include "device/options.h"

enum { RF_LARGEST_SUBGROUP = 128 }; // Vulkan's

typedef struct {
    VkPhysicalDevice handle;
    uint32_t api; // the version of Vulkan that it and its instance share
    bool usable;  // it has Vulkan 1.1 and a compute queue; if not, only `properties` is filled
    uint32_t queue_family, timestamp_bits;
    rf_options options;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    // Each is left zero where the device does not know it.
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceMaintenance3Properties maintenance_3;
    VkPhysicalDeviceMaintenance4Properties maintenance_4;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceFloatControlsProperties float_controls;
    VkPhysicalDeviceSubgroupSizeControlProperties size_control;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot_product;
} rf_physical;

// `queue_family` is the one to use, or VK_QUEUE_FAMILY_IGNORED for the best.
bool rf_physical_query(rf_physical *physical, const rf_vk *vk, VkPhysicalDevice handle, uint32_t instance_api,
                       uint32_t queue_family, rf_error *error);
// Finds the best of an instance's devices that matches `choice`, as rf_device_open takes it.
bool rf_physical_choose(rf_physical *chosen, const rf_vk *vk, VkInstance instance, uint32_t instance_api,
                        const char *choice, rf_pool *pool, rf_error *error);

const char *rf_physical_kind(const rf_physical *physical);
// The size that the device claims for compute shaders. Only a probe makes it dependable.
uint32_t rf_claimed_subgroup_size(const rf_physical *physical);
bool rf_can_require_subgroup_size(const rf_physical *physical, uint64_t size, uint64_t invocations);
// The sizes that a pipeline may require, where there are several, and else 0. Each is a bit of the result.
uint32_t rf_subgroup_choices(const rf_physical *physical);
