// Runs a Ridgefuse bundle on a Vulkan 1.1 device. docs/runner.md is the manual.
//
// A function that can fail returns NULL or false, and fills the rf_error that it was given. A bundle, and a
// device together with its models, serve one thread at a time. The close functions accept NULL.
#ifndef RIDGEFUSE_H
#define RIDGEFUSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    RF_ERROR_BUNDLE = 1, // it is unreadable, cut, altered, inconsistent or of another format
    RF_ERROR_INPUT = 2,  // an argument is wrong, or a run met a bad index
    RF_ERROR_DEVICE = 3, // there is none, it lacks what the bundle requires, it failed, or memory ran out
} rf_error_kind;

typedef struct {
    rf_error_kind kind;
    char message[1024]; // it may quote names from the bundle as they are
} rf_error;

// Bundles

typedef struct rf_bundle rf_bundle;

// An input or output. Whatever its dtype, it is passed as `count` row-major 32-bit words.
typedef struct {
    const char *name;
    const char *dtype; // what the model declares, by numpy's name
    bool is_float;     // its words are float, and otherwise int32_t
    size_t rank;
    const uint64_t *shape;
    size_t count;
} rf_tensor;

// What a bundle holds. It lasts as long as the bundle is open.
typedef struct {
    size_t input_count;
    const rf_tensor *inputs;
    size_t output_count;
    const rf_tensor *outputs;
    size_t dispatch_count;
    const char *const *dispatch_names;
    const char *manifest_sha256; // in hexadecimal
} rf_contents;

// Checks all but the weights' checksums, which rf_model_load checks as it reads them. It needs no device.
rf_bundle *rf_bundle_open(const char *path, rf_error *error);
const rf_contents *rf_bundle_contents(const rf_bundle *bundle);
void rf_bundle_close(rf_bundle *bundle);

// Devices

typedef struct rf_device rf_device;

// `choice` is an index or a part of a name, or NULL for the device that is likely to be fastest.
rf_device *rf_device_open(const char *choice, rf_error *error);
// Its identity, limits and features as a JSON object, which lasts as long as the device is open. The first
// call runs test shaders on it. If the device or memory fails then, the result is the text "null".
const char *rf_device_description(const rf_device *device);
void rf_device_close(rf_device *device);

#ifdef VK_VERSION_1_1 // include Vulkan's header first to have this part
typedef struct {
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    uint32_t api_version; // that of the instance's VkApplicationInfo
    VkPhysicalDevice physical_device;
    VkDevice device;
    const VkDeviceCreateInfo *created_with; // only what it enabled is used; read during the call alone
    uint32_t queue_family;
    VkQueue queue; // a compute queue, which nothing else may use during a call into this library
} rf_vulkan;

// Uses the application's device, which must outlive the result. Closing the result leaves it open.
rf_device *rf_device_adopt(const rf_vulkan *vulkan, rf_error *error);
#endif

// Models

typedef struct rf_model rf_model;

typedef struct {
    bool by_timestamps; // and otherwise by the host's clock, with a submission for each dispatch
    double wall_ms;     // from the kernels' first submission to their last fence
    double upload_ms;
    double download_ms;
} rf_timing;

// The device and the bundle must stay open until the model is closed.
rf_model *rf_model_load(rf_device *device, rf_bundle *bundle, rf_error *error);
// Takes a pointer for each input and each output, in the order of rf_contents, and waits for the result.
// An output whose pointer is NULL is not copied.
bool rf_model_run(rf_model *model, const void *const *inputs, void *const *outputs, rf_error *error);
// A slower run, which also writes each dispatch's time to `dispatch_ms`.
bool rf_model_time(rf_model *model, const void *const *inputs, void *const *outputs, double *dispatch_ms,
                   rf_timing *timing, rf_error *error);
void rf_model_close(rf_model *model);

#ifdef __cplusplus
}
#endif
#endif
