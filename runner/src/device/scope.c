#include "device/scope.h"

struct rf_object {
    struct rf_object *previous;
    rf_object_kind kind;
    uint64_t handle;
};

#define DESTROY(name)                                                                                        \
    case RF_KIND_##name:                                                                                     \
        device->vk.Destroy##name(device->handle, (Vk##name)handle, NULL);                                    \
        break;

static void destroy(const rf_device *device, rf_object_kind kind, uint64_t handle) {
    switch (kind) {
        RF_OBJECT_KINDS(DESTROY)
    case RF_KIND_Memory:
        device->vk.FreeMemory(device->handle, (VkDeviceMemory)handle, NULL);
        break;
    }
}

bool rf_own(rf_scope *scope, rf_object_kind kind, uint64_t handle, rf_error *error) {
    struct rf_object *object;
    if (!RF_NEW(&scope->pool, object, 1, error)) {
        destroy(scope->device, kind, handle);
        return false;
    }
    *object = (struct rf_object){scope->last, kind, handle};
    scope->last = object;
    return true;
}

void rf_scope_close(rf_scope *scope) {
    for (; scope->last; scope->last = scope->last->previous)
        destroy(scope->device, scope->last->kind, scope->last->handle);
    rf_pool_free(&scope->pool);
}
