// Owns host memory and Vulkan objects, and destroys the objects in reverse order.
#pragma once

#include "device/device.h"

// Those with a vkDestroy function of their name.
// clang-format off
#define RF_OBJECT_KINDS(X) \
    X(Buffer) X(BufferView) X(CommandPool) X(DescriptorPool) X(DescriptorSetLayout) X(Fence) X(Pipeline) \
    X(PipelineLayout) X(QueryPool) X(ShaderModule)
// clang-format on
#define RF_KIND(name) RF_KIND_##name,
typedef enum { RF_OBJECT_KINDS(RF_KIND) RF_KIND_Memory } rf_object_kind;

typedef struct {
    rf_device *device;
    rf_pool pool;
    struct rf_object *last;
} rf_scope;

// Where it fails, it destroys the object at once.
bool rf_own(rf_scope *scope, rf_object_kind kind, uint64_t handle, rf_error *error);
// Nothing that uses its objects may still be running. Afterwards it is empty, and can be used again.
void rf_scope_close(rf_scope *scope);

// Calls a function that takes the device first and returns a VkResult, and says whether it succeeded.
#define RF_DEVICE_CALL(device, error, name, ...)                                                             \
    RF_CALL(&(device)->vk, error, name, (device)->handle, __VA_ARGS__)
// Makes an object through vkCreate<kind>.
#define RF_CREATE(scope, kind, description, handle, error)                                                   \
    (RF_DEVICE_CALL((scope)->device, error, Create##kind, description, NULL, handle) &&                      \
     rf_own(scope, RF_KIND_##kind, (uint64_t)(*(handle)), error))
