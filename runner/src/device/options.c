#include "device/options.h"

#include <string.h>

#define NEVER UINT32_MAX
#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
#define AT(member) offsetof(rf_features, member)

static const struct {
    const char *extension;
    uint32_t core_since;
    VkStructureType type; // of its features' struct, if it has one
    size_t at;
} OPTIONS[RF_OPTION_COUNT] = {
    [RF_PORTABILITY_SUBSET] = {"VK_KHR_portability_subset", NEVER, 0, 0},
    [RF_FLOAT_CONTROLS] = {"VK_KHR_shader_float_controls", VK_API_VERSION_1_2, 0, 0},
    [RF_STORAGE_16] = {"VK_KHR_16bit_storage", VK_API_VERSION_1_1, TYPE(16BIT_STORAGE_FEATURES),
                       AT(storage_16)},
    [RF_STORAGE_8] = {"VK_KHR_8bit_storage", VK_API_VERSION_1_2, TYPE(8BIT_STORAGE_FEATURES), AT(storage_8)},
    [RF_FLOAT16_INT8] = {"VK_KHR_shader_float16_int8", VK_API_VERSION_1_2, TYPE(SHADER_FLOAT16_INT8_FEATURES),
                         AT(float16_int8)},
    [RF_DEVICE_ADDRESS] = {"VK_KHR_buffer_device_address", VK_API_VERSION_1_2,
                           TYPE(BUFFER_DEVICE_ADDRESS_FEATURES), AT(address)},
    [RF_SUBGROUP_TYPES] = {"VK_KHR_shader_subgroup_extended_types", VK_API_VERSION_1_2,
                           TYPE(SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES), AT(subgroup_types)},
    [RF_MEMORY_MODEL] = {"VK_KHR_vulkan_memory_model", VK_API_VERSION_1_2, TYPE(VULKAN_MEMORY_MODEL_FEATURES),
                         AT(memory_model)},
    [RF_DOT_PRODUCT] = {"VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3,
                        TYPE(SHADER_INTEGER_DOT_PRODUCT_FEATURES), AT(dot_product)},
    [RF_SIZE_CONTROL] = {"VK_EXT_subgroup_size_control", VK_API_VERSION_1_3,
                         TYPE(SUBGROUP_SIZE_CONTROL_FEATURES), AT(size_control)},
    [RF_COOPERATIVE_MATRIX] = {"VK_KHR_cooperative_matrix", NEVER, TYPE(COOPERATIVE_MATRIX_FEATURES_KHR),
                               AT(matrix)},
    [RF_DRIVER_PROPERTIES] = {"VK_KHR_driver_properties", VK_API_VERSION_1_2, 0, 0},
    [RF_MAINTENANCE_4] = {"VK_KHR_maintenance4", VK_API_VERSION_1_3, 0, 0},
};

// A feature has its own struct. An application may instead set it in the one for a whole version of Vulkan.
// clang-format off
#define ALONE(member, name) {AT(member), AT(member.name), 0, 0}
#define ALSO_IN(minor, member, name) \
    {AT(member), AT(member.name), TYPE(VULKAN_1_##minor##_FEATURES), \
     offsetof(VkPhysicalDeviceVulkan1##minor##Features, name)}
// clang-format on

static const struct {
    size_t struct_at, at;
    VkStructureType version_type;
    size_t version_at;
} WANTED[] = {
    ALONE(core, features.shaderInt64),
    ALONE(core, features.shaderInt16),
    ALSO_IN(1, storage_16, storageBuffer16BitAccess),
    ALSO_IN(2, storage_8, storageBuffer8BitAccess),
    ALSO_IN(2, float16_int8, shaderFloat16),
    ALSO_IN(2, float16_int8, shaderInt8),
    ALSO_IN(2, address, bufferDeviceAddress),
    ALSO_IN(2, subgroup_types, shaderSubgroupExtendedTypes),
    ALSO_IN(2, memory_model, vulkanMemoryModel),
    ALSO_IN(2, memory_model, vulkanMemoryModelDeviceScope),
    ALSO_IN(3, dot_product, shaderIntegerDotProduct),
    ALSO_IN(3, size_control, subgroupSizeControl),
    ALSO_IN(3, size_control, computeFullSubgroups),
    ALONE(matrix, cooperativeMatrix),
};

// The start that all of Vulkan's chained structs share. It is copied, since C lets no struct alias another.
static VkBaseInStructure start_of(const void *any) {
    VkBaseInStructure start;
    memcpy(&start, any, sizeof start);
    return start;
}

VkPhysicalDeviceFeatures2 *rf_options_chain(rf_options *options) {
    void *next = NULL;
    for (int i = 0; i < RF_OPTION_COUNT; i++) {
        if (!options->has[i] || !OPTIONS[i].type)
            continue;
        const VkBaseOutStructure start = {OPTIONS[i].type, next};
        next = memcpy((char *)&options->features + OPTIONS[i].at, &start, sizeof start);
    }
    options->features.core.sType = TYPE(FEATURES_2);
    options->features.core.pNext = next;
    return &options->features.core;
}

// Sets each wanted feature to what a chain of structs says of it, and clears all others.
static void keep_wanted(rf_options *options, const void *chain) {
    rf_features kept = {0};
    rf_options_chain(options); // which gives each struct its type
    for (; chain; chain = start_of(chain).pNext) {
        VkStructureType type = start_of(chain).sType;
        for (size_t i = 0; i < RF_COUNT(WANTED) && type; i++) {
            char *feature = (char *)&kept + WANTED[i].at;
            if (type == start_of((char *)&options->features + WANTED[i].struct_at).sType)
                memcpy(feature, (const char *)chain + (WANTED[i].at - WANTED[i].struct_at), sizeof(VkBool32));
            else if (type == WANTED[i].version_type)
                memcpy(feature, (const char *)chain + WANTED[i].version_at, sizeof(VkBool32));
        }
    }
    options->features = kept;
}

static bool list_options(rf_options *options, const rf_vk *vk, VkPhysicalDevice device, uint32_t api,
                         rf_pool *pool, rf_error *error) {
    VkExtensionProperties *extensions = NULL;
    VkLayerProperties *layers = NULL;
    uint32_t extension_count = 0, layer_count = 0;
    RF_TRY(RF_LIST(vk, error, pool, extensions, extension_count, EnumerateDeviceExtensionProperties, device,
                   NULL));
    RF_TRY(RF_LIST(vk, error, pool, layers, layer_count, EnumerateDeviceLayerProperties, device));
    bool old_validation = false; // which takes cooperative matrices' structs for errors
    for (uint32_t i = 0; i < layer_count; i++)
        old_validation |= strstr(layers[i].layerName, "validation") &&
                          layers[i].specVersion < VK_MAKE_API_VERSION(0, 1, 3, 255);

    for (int option = 0; option < RF_OPTION_COUNT; option++) {
        bool listed = false;
        for (uint32_t i = 0; i < extension_count; i++)
            listed |= !strcmp(extensions[i].extensionName, OPTIONS[option].extension);
        listed &= !(old_validation && option == RF_COOPERATIVE_MATRIX);
        options->has[option] = listed || api >= OPTIONS[option].core_since;
        if (listed && option < RF_DRIVER_PROPERTIES)
            options->extensions[options->extension_count++] = OPTIONS[option].extension;
    }
    return true;
}

bool rf_options_offered(rf_options *options, const rf_vk *vk, VkPhysicalDevice device, uint32_t api,
                        rf_error *error) {
    *options = (rf_options){0};
    rf_pool temporary = {0};
    bool listed = list_options(options, vk, device, api, &temporary, error);
    rf_pool_free(&temporary);
    RF_TRY(listed);
    vk->GetPhysicalDeviceFeatures2(device, rf_options_chain(options));
    keep_wanted(options, &options->features.core);
    return true;
}

void rf_options_restrict(rf_options *options, uint32_t api, const VkDeviceCreateInfo *created_with) {
    for (int option = 0; option < RF_DRIVER_PROPERTIES; option++) {
        bool enabled = api >= OPTIONS[option].core_since;
        for (uint32_t i = 0; i < created_with->enabledExtensionCount; i++)
            enabled |= !strcmp(created_with->ppEnabledExtensionNames[i], OPTIONS[option].extension);
        options->has[option] &= enabled;
    }
    if (created_with->pEnabledFeatures) {
        const VkPhysicalDeviceFeatures2 core = {TYPE(FEATURES_2), (void *)created_with->pNext,
                                                *created_with->pEnabledFeatures};
        keep_wanted(options, &core);
    } else {
        keep_wanted(options, created_with->pNext);
    }
}
