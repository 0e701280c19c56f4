// It follows ridgefuse/runtime/physical.py, and a test holds the two descriptions equal.
#include "device/info.h"

#include <cjson/cJSON.h>
#include <string.h>

// Shaders and drivers compute offsets in signed 32-bit integers.
static const uint64_t LARGEST_BINDING_BYTES = (UINT64_C(1) << 31) - 256;
// In the order of VkComponentTypeKHR.
static const char *const COMPONENTS[] = {"float16", "float32", "float64", "int8",   "int16", "int32",
                                         "int64",   "uint8",   "uint16",  "uint32", "uint64"};

#define FLAG(name)                                                                                           \
    { #name, offsetof(rf_info, name) }
static const struct {
    const char *name;
    size_t at;
} FLAGS[] = {
    FLAG(subgroup_shuffle),
    FLAG(subgroup_arithmetic),
    FLAG(int64),
    FLAG(float16),
    FLAG(int8_dot),
    FLAG(device_address),
    FLAG(preserve_nan),
    FLAG(unified_memory),
    FLAG(int8_dot_emulated),
    FLAG(float16_nan),
    FLAG(float16_denormals),
    FLAG(float16_rounding),
};

static uint64_t memory_bytes(const rf_physical *physical) {
    bool integrated = physical->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    uint64_t largest = 0;
    for (uint32_t i = 0; i < physical->memory.memoryHeapCount; i++)
        if (integrated || physical->memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            largest = rf_max(largest, physical->memory.memoryHeaps[i].size);
    return largest;
}

static rf_limits claimed_limits(const rf_physical *physical) {
    const VkPhysicalDeviceLimits *limits = &physical->properties.limits;
    uint64_t allocation_bytes = physical->maintenance_3.maxMemoryAllocationSize;
    if (physical->maintenance_4.maxBufferSize)
        allocation_bytes = rf_min(allocation_bytes, physical->maintenance_4.maxBufferSize);

    uint64_t invocations = rf_min(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    // A size that can be chosen must always be required.
    uint64_t subgroups =
        rf_subgroup_choices(physical) ? physical->size_control.maxComputeWorkgroupSubgroups : 0;
    if (subgroups)
        invocations = rf_min(invocations, subgroups * rf_claimed_subgroup_size(physical));

    uint64_t resources = limits->maxPerStageResources;
    uint64_t storage =
        rf_min(limits->maxPerStageDescriptorStorageBuffers, limits->maxDescriptorSetStorageBuffers);
    uint64_t texel =
        rf_min(limits->maxPerStageDescriptorSampledImages, limits->maxDescriptorSetSampledImages);
    texel = rf_min(texel, resources / 2);
    const uint32_t *workgroups = limits->maxComputeWorkGroupCount;
    return (rf_limits){
        .workgroups_per_axis = rf_min(rf_min(workgroups[0], workgroups[1]), workgroups[2]),
        .invocations = invocations,
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .storage_bindings = rf_min(storage, resources - texel),
        .texel_bindings = texel,
        .binding_bytes =
            rf_min(rf_min(limits->maxStorageBufferRange, allocation_bytes), LARGEST_BINDING_BYTES),
        .texel_elements = limits->maxTexelBufferElements,
        .allocation_bytes = allocation_bytes,
        .offset_alignment =
            rf_max(limits->minStorageBufferOffsetAlignment, limits->minTexelBufferOffsetAlignment),
        .subgroups = subgroups,
        .memory_bytes = memory_bytes(physical),
    };
}

static bool has_unified_memory(const rf_physical *physical) {
    const VkMemoryPropertyFlags unified = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                          VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                          VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    bool found = false;
    for (uint32_t i = 0; i < physical->memory.memoryTypeCount; i++)
        found |= (physical->memory.memoryTypes[i].propertyFlags & unified) == unified;
    return found && physical->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static bool same_matrix(const rf_matrix_shape *a, const rf_matrix_shape *b) {
    return a->m == b->m && a->n == b->n && a->k == b->k && !strcmp(a->operands, b->operands) &&
           !strcmp(a->accumulator, b->accumulator);
}

bool rf_info_has_matrix(const rf_info *info, const rf_matrix_shape *shape) {
    for (size_t i = 0; i < info->matrix_shape_count; i++)
        if (same_matrix(&info->matrix_shapes[i], shape))
            return true;
    return false;
}

static void add_matrix_shape(rf_info *info, const VkCooperativeMatrixPropertiesKHR *offer) {
    size_t operands = (size_t)offer->AType, accumulator = (size_t)offer->CType;
    if (offer->scope != VK_SCOPE_SUBGROUP_KHR || offer->saturatingAccumulation ||
        offer->AType != offer->BType || offer->CType != offer->ResultType ||
        rf_max(operands, accumulator) >= RF_COUNT(COMPONENTS))
        return;
    const rf_matrix_shape shape = {offer->MSize, offer->NSize, offer->KSize, COMPONENTS[operands],
                                   COMPONENTS[accumulator]};
    if (!rf_info_has_matrix(info, &shape))
        info->matrix_shapes[info->matrix_shape_count++] = shape;
}

static bool list_matrix_shapes(rf_info *info, const rf_vk *vk, VkPhysicalDevice device, rf_pool *pool,
                               rf_error *error) {
    VkCooperativeMatrixPropertiesKHR *offers;
    uint32_t count = 0;
    RF_TRY(RF_CALL(vk, error, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, device, &count, NULL));
    RF_TRY(RF_NEW(pool, offers, count, error) && RF_NEW(pool, info->matrix_shapes, count, error));
    for (uint32_t i = 0; i < count; i++)
        offers[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    RF_TRY(RF_CALL(vk, error, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, device, &count, offers));
    for (uint32_t i = 0; i < count; i++)
        add_matrix_shape(info, &offers[i]);
    return true;
}

bool rf_info_claimed(rf_info *info, const rf_vk *vk, const rf_physical *physical, rf_pool *pool,
                     rf_error *error) {
    const rf_features *enabled = &physical->options.features;
    uint32_t size = rf_claimed_subgroup_size(physical),
             operations = size ? physical->subgroups.supportedOperations : 0;
    const VkPhysicalDeviceFloatControlsProperties floats = physical->options.has[RF_FLOAT_CONTROLS]
                                                               ? physical->float_controls
                                                               : (VkPhysicalDeviceFloatControlsProperties){0};
    *info = (rf_info){
        .limits = claimed_limits(physical),
        .subgroup_size = size,
        .subgroup_sizes = size | rf_subgroup_choices(physical),
        .subgroup_shuffle = operations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
        .subgroup_arithmetic = operations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT,
        .int64 = enabled->core.features.shaderInt64,
        .float16 = enabled->float16_int8.shaderFloat16 && enabled->storage_16.storageBuffer16BitAccess,
        .int8_dot = enabled->dot_product.shaderIntegerDotProduct,
        .int8_dot_emulated = enabled->dot_product.shaderIntegerDotProduct &&
                             !physical->dot_product.integerDotProduct4x8BitPackedSignedAccelerated,
        .device_address = enabled->address.bufferDeviceAddress && vk->GetBufferDeviceAddress,
        .preserve_nan = floats.shaderSignedZeroInfNanPreserveFloat32,
        .float16_nan = floats.shaderSignedZeroInfNanPreserveFloat16,
        .float16_denormals = floats.shaderDenormPreserveFloat16 &&
                             floats.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
        .float16_rounding = floats.shaderRoundingModeRTEFloat16 && floats.shaderRoundingModeRTEFloat32,
        .unified_memory = has_unified_memory(physical),
    };
    bool matrices = enabled->matrix.cooperativeMatrix && enabled->memory_model.vulkanMemoryModel &&
                    vk->GetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    return !matrices || list_matrix_shapes(info, vk, physical->handle, pool, error);
}

bool rf_is_known_feature(const char *feature) {
    for (size_t i = 0; i < RF_COUNT(FLAGS); i++)
        if (!strcmp(feature, FLAGS[i].name))
            return true;
    return !strcmp(feature, "cooperative_matrix");
}

bool rf_info_has(const rf_info *info, const char *feature) {
    for (size_t i = 0; i < RF_COUNT(FLAGS); i++)
        if (!strcmp(feature, FLAGS[i].name))
            return *(const bool *)((const char *)info + FLAGS[i].at);
    return !strcmp(feature, "cooperative_matrix") && info->matrix_shape_count;
}

// cJSON's own numbers are doubles, and a limit may need all of 64 bits.
static bool add_count(cJSON *object, const char *key, uint64_t count) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, count);
    return cJSON_AddRawToObject(object, key, digits);
}

static bool describe_identity(cJSON *object, const rf_physical *physical) {
    const VkPhysicalDeviceProperties *properties = &physical->properties;
    // Vendors pack the version's number in ways of their own, so the text is preferred.
    char number[16];
    snprintf(number, sizeof number, "%" PRIu32, properties->driverVersion);
    const char *version = *physical->driver.driverInfo ? physical->driver.driverInfo : number;
    return cJSON_AddStringToObject(object, "name", properties->deviceName) &&
           cJSON_AddStringToObject(object, "kind", rf_physical_kind(physical)) &&
           add_count(object, "vendor_id", properties->vendorID) &&
           add_count(object, "device_id", properties->deviceID) &&
           cJSON_AddStringToObject(object, "driver", physical->driver.driverName) &&
           cJSON_AddStringToObject(object, "driver_version", version);
}

static bool describe_limits(cJSON *object, const rf_limits *limits) {
#define ADD(name) add_count(object, #name, limits->name)
#define ADD_OR_NULL(name) (limits->name ? ADD(name) : cJSON_AddNullToObject(object, #name) != NULL)
    return ADD(workgroups_per_axis) && ADD(invocations) && ADD(shared_bytes) && ADD(storage_bindings) &&
           ADD(texel_bindings) && ADD(binding_bytes) && ADD(texel_elements) && ADD(allocation_bytes) &&
           ADD(offset_alignment) && ADD_OR_NULL(loop_trips) && ADD_OR_NULL(subgroups) &&
           ADD_OR_NULL(memory_bytes);
#undef ADD_OR_NULL
#undef ADD
}

static bool describe_features(cJSON *object, const rf_info *info) {
    RF_TRY(add_count(object, "subgroup_size", info->subgroup_size));
    cJSON *sizes = cJSON_AddArrayToObject(object, "subgroup_sizes");
    RF_TRY(sizes);
    for (uint32_t size = 1; size <= RF_LARGEST_SUBGROUP; size *= 2)
        if (info->subgroup_sizes & size && info->subgroup_sizes != size)
            RF_TRY(cJSON_AddItemToArray(sizes, cJSON_CreateNumber(size)));
    for (size_t i = 0; i < RF_COUNT(FLAGS); i++)
        RF_TRY(cJSON_AddBoolToObject(object, FLAGS[i].name, rf_info_has(info, FLAGS[i].name)));
    cJSON *list = cJSON_AddArrayToObject(object, "cooperative_matrix");
    RF_TRY(list);
    for (size_t i = 0; i < info->matrix_shape_count; i++) {
        const rf_matrix_shape *shape = &info->matrix_shapes[i];
        cJSON *item = cJSON_CreateObject();
        RF_TRY(cJSON_AddItemToArray(list, item));
        RF_TRY(add_count(item, "m", shape->m) && add_count(item, "n", shape->n) &&
               add_count(item, "k", shape->k));
        RF_TRY(cJSON_AddStringToObject(item, "operands", shape->operands));
        RF_TRY(cJSON_AddStringToObject(item, "accumulator", shape->accumulator));
    }
    return true;
}

char *rf_info_describe(const rf_info *info, const rf_physical *physical, rf_error *error) {
    // cJSON fails to add to an object that could not be made.
    cJSON *root = cJSON_CreateObject();
    bool whole = describe_identity(cJSON_AddObjectToObject(root, "identity"), physical) &&
                 describe_limits(cJSON_AddObjectToObject(root, "limits"), &info->limits) &&
                 describe_features(cJSON_AddObjectToObject(root, "features"), info);
    char *text = whole ? cJSON_PrintUnformatted(root) : NULL;
    cJSON_Delete(root);
    if (!text)
        rf_out_of_memory(error);
    return text;
}
