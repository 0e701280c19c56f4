#include "device/loader.h"

#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

static PFN_vkGetInstanceProcAddr open_loader(void) {
    PFN_vkGetInstanceProcAddr entry = NULL;
#ifdef _WIN32
    HMODULE library = LoadLibraryA("vulkan-1.dll");
    if (library)
        entry = (PFN_vkGetInstanceProcAddr)(void (*)(void))GetProcAddress(library, "vkGetInstanceProcAddr");
#else
// macOS searches none of the folders of Homebrew, Vulkan's SDK and MacPorts.
#define ON_MACOS(name) name, "/opt/homebrew/lib/" name, "/usr/local/lib/" name, "/opt/local/lib/" name
    static const char *const names[] = {"libvulkan.so.1", "libvulkan.so", ON_MACOS("libvulkan.1.dylib"),
                                        ON_MACOS("libMoltenVK.dylib")};
    for (size_t i = 0; i < RF_COUNT(names) && !entry; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        void *symbol = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
        memcpy(&entry, &symbol, sizeof entry); // ISO C has no cast from data to code
    }
#endif
    return entry;
}

bool rf_no_driver(rf_error *error, const char *cause) {
    return rf_fail(error, RF_ERROR_DEVICE,
                   "%s. Install your GPU's current driver.\n"
                   "If VK_ICD_FILENAMES or VK_DRIVER_FILES is set, check that it names a driver's file.",
                   cause);
}

// Each function below names its `find`, and the `owner` to ask about. All are tried, so that whatever was
// created can be destroyed.
#define FIND(name) vk->name = (PFN_vk##name)find(owner, "vk" #name);
#define NEED(name) FIND(name) complete = complete && vk->name;

bool rf_load_global_functions(rf_vk *vk, rf_error *error) {
    const PFN_vkGetInstanceProcAddr find = vk->GetInstanceProcAddr = open_loader();
    if (!find)
        return rf_no_driver(error, "the Vulkan loader was not found");
    const VkInstance owner = NULL;
    bool complete = true;
    RF_GLOBAL_FUNCTIONS(NEED)
    return complete || rf_no_driver(error, "the Vulkan loader is older than version 1.1");
}

bool rf_load_instance_functions(rf_vk *vk, VkInstance owner, rf_error *error) {
    const PFN_vkGetInstanceProcAddr find = vk->GetInstanceProcAddr;
    bool complete = true;
    RF_INSTANCE_FUNCTIONS(NEED)
    FIND(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
    return complete || rf_no_driver(error, "the instance lacks functions of Vulkan 1.1");
}

bool rf_load_device_functions(rf_vk *vk, VkDevice owner, rf_error *error) {
    const PFN_vkGetDeviceProcAddr find = vk->GetDeviceProcAddr;
    bool complete = true;
    RF_DEVICE_FUNCTIONS(NEED)
    vk->GetBufferDeviceAddress = (PFN_vkGetBufferDeviceAddress)find(owner, "vkGetBufferDeviceAddressKHR");
    if (!vk->GetBufferDeviceAddress)
        FIND(GetBufferDeviceAddress)
    return complete || rf_no_driver(error, "the device lacks functions of Vulkan 1.1");
}

bool rf_succeeded(VkResult result, const char *function, rf_error *error) {
    if (result >= 0)
        return true;
    if (result == VK_ERROR_DEVICE_LOST)
        return rf_fail(error, RF_ERROR_DEVICE,
                       "the device was lost in %s: its driver crashed, or reset it after a long kernel. "
                       "Open it again; if this repeats, update the driver or use another device.",
                       function);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY)
        return rf_fail(error, RF_ERROR_DEVICE,
                       "out of %s memory in %s. Close other models and programs, or use smaller shapes or "
                       "another device.",
                       result == VK_ERROR_OUT_OF_DEVICE_MEMORY ? "device" : "host", function);
    return rf_fail(error, RF_ERROR_DEVICE,
                   "%s failed with VkResult %d. Update the driver, or use another device.", function,
                   (int)result);
}
