// Vulkan's functions, looked up at run time, so that nothing links against Vulkan.
#pragma once

#include "base/base.h"

// Headers before 1.3.255, such as Debian 12's, lack this extension.
#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR ((VkStructureType)1000506000)
#define VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR ((VkStructureType)1000506001)
#define VK_SCOPE_SUBGROUP_KHR 3
typedef struct {
    VkStructureType sType;
    void *pNext;
    VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} VkPhysicalDeviceCooperativeMatrixFeaturesKHR;
typedef struct {
    VkStructureType sType;
    void *pNext;
    uint32_t MSize, NSize, KSize, AType, BType, CType, ResultType, saturatingAccumulation, scope;
} VkCooperativeMatrixPropertiesKHR;
typedef VkResult(VKAPI_PTR *PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(
    VkPhysicalDevice, uint32_t *, VkCooperativeMatrixPropertiesKHR *);
#endif

// clang-format off
#define RF_GLOBAL_FUNCTIONS(X) \
    X(CreateInstance) X(EnumerateInstanceExtensionProperties) X(EnumerateInstanceVersion)
#define RF_INSTANCE_FUNCTIONS(X) \
    X(DestroyInstance) X(CreateDevice) X(EnumerateDeviceExtensionProperties) \
    X(EnumerateDeviceLayerProperties) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) \
    X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties) \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)
#define RF_DEVICE_FUNCTIONS(X) \
    X(DestroyDevice) X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) \
    X(BeginCommandBuffer) X(BindBufferMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) \
    X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdResetQueryPool) \
    X(CmdWriteTimestamp) X(CreateBuffer) X(CreateBufferView) X(CreateCommandPool) X(CreateComputePipelines) \
    X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateFence) X(CreatePipelineLayout) \
    X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) X(DestroyBufferView) X(DestroyCommandPool) \
    X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) X(DestroyFence) X(DestroyPipeline) \
    X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroyShaderModule) X(EndCommandBuffer) \
    X(FlushMappedMemoryRanges) X(FreeMemory) X(GetBufferMemoryRequirements) X(GetDeviceQueue) \
    X(GetQueryPoolResults) X(InvalidateMappedMemoryRanges) X(MapMemory) X(QueueSubmit) X(QueueWaitIdle) \
    X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences) X(CmdDispatchBase) X(GetFenceStatus) \
    X(CmdDispatchIndirect) X(CmdUpdateBuffer) X(CreatePipelineCache) X(DestroyPipelineCache) \
    X(GetPipelineCacheData) X(MergePipelineCaches)
// NULL where the device lacks them.
#define RF_OPTIONAL_FUNCTIONS(X) X(GetBufferDeviceAddress) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)

#define RF_DECLARE(name) PFN_vk##name name;
typedef struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    RF_GLOBAL_FUNCTIONS(RF_DECLARE)
    RF_INSTANCE_FUNCTIONS(RF_DECLARE)
    RF_DEVICE_FUNCTIONS(RF_DECLARE)
    RF_OPTIONAL_FUNCTIONS(RF_DECLARE)
} rf_vk;
// clang-format on

// Opens the system's Vulkan loader, which then stays loaded: some drivers do not survive being unloaded.
bool rf_load_global_functions(rf_vk *vk, rf_error *error);
bool rf_load_instance_functions(rf_vk *vk, VkInstance instance, rf_error *error);
bool rf_load_device_functions(rf_vk *vk, VkDevice device, rf_error *error);

bool rf_no_driver(rf_error *error, const char *cause);
bool rf_succeeded(VkResult result, const char *function, rf_error *error);
// Calls a function that returns a VkResult, and says whether it succeeded.
#define RF_CALL(vk, error, name, ...) rf_succeeded((vk)->name(__VA_ARGS__), "vk" #name, error)
// Fills a new array through a function that counts when it is given none. Nothing in it may need an sType.
#define RF_LIST(vk, error, pool, items, count, name, ...)                                                    \
    (RF_CALL(vk, error, name, __VA_ARGS__, &(count), NULL) && RF_NEW(pool, items, count, error) &&           \
     RF_CALL(vk, error, name, __VA_ARGS__, &(count), items))
