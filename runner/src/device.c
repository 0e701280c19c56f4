// Opens a device, or adopts the application's.
#include <stdlib.h>

#include "probes.h"

static const char *const PORTABILITY = "VK_KHR_portability_enumeration"; // without it MoltenVK is hidden

static bool create_instance(rf_device *device, uint32_t *api, rf_error *error) {
    rf_vk *vk = &device->vk;
    RF_TRY(rf_load_global_functions(vk, error) && RF_CALL(vk, error, EnumerateInstanceVersion, api));
    *api = (uint32_t)rf_min(*api, VK_API_VERSION_1_3);

    VkExtensionProperties *extensions = NULL;
    uint32_t count = 0;
    RF_TRY(RF_LIST(vk, error, &device->pool, extensions, count, EnumerateInstanceExtensionProperties, NULL));
    bool portable = false;
    for (uint32_t i = 0; i < count; i++)
        portable |= !strcmp(extensions[i].extensionName, PORTABILITY);

    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pEngineName = "ridgefuse",
        .apiVersion = *api,
    };
    const VkInstanceCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portable ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = portable,
        .ppEnabledExtensionNames = &PORTABILITY,
    };
    VkInstance instance;
    if (vk->CreateInstance(&description, NULL, &instance) != VK_SUCCESS)
        return rf_no_driver(error, "no Vulkan driver with a device was found");
    device->instance = instance;
    return rf_load_instance_functions(vk, instance, error);
}

static bool check_usable(const rf_physical *physical, rf_error *error) {
    return physical->usable ||
           rf_fail(error, RF_ERROR_DEVICE,
                   "%s lacks Vulkan 1.1 or a compute queue. Update its driver, or use another device.",
                   physical->properties.deviceName);
}

static bool create_device(rf_device *device, const char *choice, rf_error *error) {
    rf_vk *vk = &device->vk;
    rf_physical *physical = &device->physical;
    device->owned = true;
    uint32_t api = 0;
    RF_TRY(create_instance(device, &api, error));
    RF_TRY(
        rf_physical_choose(physical, vk, device->instance, api, choice ? choice : "", &device->pool, error));
    RF_TRY(check_usable(physical, error));

    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = physical->queue_family,
        .queueCount = 1,
        .pQueuePriorities = &priority,
    };
    const VkDeviceCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = rf_options_chain(&physical->options),
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = physical->options.extension_count,
        .ppEnabledExtensionNames = physical->options.extensions,
    };
    VkDevice handle;
    RF_TRY(RF_CALL(vk, error, CreateDevice, physical->handle, &description, NULL, &handle));
    device->handle = handle;
    RF_TRY(rf_load_device_functions(vk, handle, error));
    vk->GetDeviceQueue(handle, physical->queue_family, 0, &device->queue);
    return true;
}

static bool adopt_device(rf_device *device, const rf_vulkan *given, rf_error *error) {
    if (!given->get_instance_proc_addr || !given->instance || !given->physical_device || !given->device ||
        !given->created_with || !given->queue)
        return rf_fail(error, RF_ERROR_INPUT, "a member of rf_vulkan is NULL. Fill in all of them.");
    if (given->api_version < VK_API_VERSION_1_1)
        return rf_fail(error, RF_ERROR_INPUT,
                       "the application's instance must be made for Vulkan 1.1 or later.");
    rf_vk *vk = &device->vk;
    rf_physical *physical = &device->physical;
    vk->GetInstanceProcAddr = given->get_instance_proc_addr;
    device->instance = given->instance;
    device->handle = given->device;
    device->queue = given->queue;
    RF_TRY(rf_load_instance_functions(vk, given->instance, error) &&
           rf_load_device_functions(vk, given->device, error));
    RF_TRY(rf_physical_query(physical, vk, given->physical_device, given->api_version, given->queue_family,
                             error));
    RF_TRY(check_usable(physical, error));
    rf_options_restrict(&physical->options, physical->api, given->created_with);
    return true;
}

static bool learn(rf_device *device, rf_error *error) {
    return rf_info_claimed(&device->info, &device->vk, &device->physical, &device->pool, error) &&
           rf_open_cache(device, error) && rf_probe_subgroups(device, error);
}

rf_device *rf_device_open(const char *choice, rf_error *error) {
    rf_device *device = calloc(1, sizeof *device);
    if (device ? create_device(device, choice, error) && learn(device, error) : rf_out_of_memory(error))
        return device;
    rf_device_close(device);
    return NULL;
}

rf_device *rf_device_adopt(const rf_vulkan *vulkan, rf_error *error) {
    rf_device *device = calloc(1, sizeof *device);
    if (device ? adopt_device(device, vulkan, error) && learn(device, error) : rf_out_of_memory(error))
        return device;
    rf_device_close(device);
    return NULL;
}

const char *rf_device_description(const rf_device *device) {
    rf_device *own = (rf_device *)device; // to its user, it only comes to know what was always so
    rf_error error;
    if (!own->description && rf_probe_needs(own, NULL, &error))
        own->description = rf_info_describe(&own->info, &own->physical, &error);
    return own->description ? own->description : "null";
}

void rf_device_close(rf_device *device) {
    if (!device)
        return;
    if (device->cache)
        device->vk.DestroyPipelineCache(device->handle, device->cache, NULL);
    if (device->owned && device->vk.DestroyDevice)
        device->vk.DestroyDevice(device->handle, NULL);
    if (device->owned && device->vk.DestroyInstance)
        device->vk.DestroyInstance(device->instance, NULL);
    cJSON_free(device->description);
    rf_pool_free(&device->saved_cache);
    rf_pool_free(&device->pool);
    free(device);
}
