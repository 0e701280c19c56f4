// The optional parts of Vulkan that shaders may use: which a device offers, and which were enabled.
#pragma once

#include "device/loader.h"

// Each is an extension, unless the device's version of Vulkan has absorbed it.
typedef enum {
    RF_PORTABILITY_SUBSET,
    RF_FLOAT_CONTROLS,
    RF_STORAGE_16,
    RF_STORAGE_8,
    RF_FLOAT16_INT8,
    RF_DEVICE_ADDRESS,
    RF_SUBGROUP_TYPES,
    RF_MEMORY_MODEL,
    RF_DOT_PRODUCT,
    RF_SIZE_CONTROL,
    RF_COOPERATIVE_MATRIX,
    RF_DRIVER_PROPERTIES, // this and the next are only asked about, and never enabled
    RF_MAINTENANCE_4,
    RF_OPTION_COUNT,
} rf_option;

// Vulkan's structs, with only the features set that Ridgefuse wants. robustBufferAccess is not one of them.
typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDevice16BitStorageFeatures storage_16;
    VkPhysicalDevice8BitStorageFeatures storage_8;
    VkPhysicalDeviceShaderFloat16Int8Features float16_int8;
    VkPhysicalDeviceBufferDeviceAddressFeatures address;
    VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures subgroup_types;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot_product;
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
} rf_features;

typedef struct {
    bool has[RF_OPTION_COUNT];
    rf_features features;
    uint32_t extension_count; // those to enable
    const char *extensions[RF_OPTION_COUNT];
} rf_options;

// All that a device of Vulkan 1.1 or later offers. `api` is the version that it and its instance share.
bool rf_options_offered(rf_options *options, const rf_vk *vk, VkPhysicalDevice device, uint32_t api,
                        rf_error *error);
// Narrows what is offered to what an application enabled.
void rf_options_restrict(rf_options *options, uint32_t api, const VkDeviceCreateInfo *created_with);
// Links the features of the options that it has, for a pNext.
VkPhysicalDeviceFeatures2 *rf_options_chain(rf_options *options);
