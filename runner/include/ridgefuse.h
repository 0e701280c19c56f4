// Runs a Ridgefuse bundle on a Vulkan 1.1 device. docs/runner.md is the manual.
//
// A function that can fail returns NULL or false, and fills the rf_error that it was given. A bundle, and a
// device together with its models, serve one thread at a time. The close functions accept NULL.
#ifndef RIDGEFUSE_H
#define RIDGEFUSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(RF_EXPORTING)
#define RF_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define RF_API __attribute__((visibility("default")))
#else
#define RF_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    RF_ERROR_BUNDLE = 1, // it is unreadable, cut, altered, inconsistent or of another format
    RF_ERROR_INPUT = 2,  // an argument is wrong, or a run met a bad index or a size past its bound
    RF_ERROR_DEVICE = 3, // there is none, it lacks what the bundle requires, it failed, or memory ran out
} rf_error_kind;

typedef struct {
    rf_error_kind kind;
    char message[1024]; // it may quote names from the bundle as they are
} rf_error;

// Bundles

typedef struct rf_bundle rf_bundle;

// An input or output: a row-major array. Types go by numpy's names, such as "uint8".
typedef struct {
    const char *name;
    const char *dtype; // what the model declares
    bool is_float;     // rf_model_run takes its elements as float, and otherwise as int32_t
    size_t rank;
    const uint64_t *shape; // the most that each extent can be
    size_t count;          // the elements in `shape`
    const char *stored;    // the type in which the device holds it, which is nearly always `dtype`
    // For each axis, NULL if its extent is fixed, else its dimension's name, or "" if it has none.
    const char *const *axes;
    bool is_state;     // the input or the output of a cache that stays on the device
    size_t state_axis; // along which that grows
} rf_tensor;

// An extent of the inputs that may differ from run to run.
typedef struct {
    const char *name;
    uint64_t least, most;
} rf_dimension;

typedef struct {
    const char *key, *value;
} rf_metadata;

// One of the ways in which a bundle can run its model.
typedef struct {
    const char *target; // the name of what it was planned for
    size_t dispatch_count;
    const char *const *dispatch_names;
    const char *manifest_sha256; // in hexadecimal
} rf_plan;

// What a bundle holds. It lasts as long as the bundle is open.
typedef struct {
    size_t input_count;
    const rf_tensor *inputs;
    size_t output_count;
    const rf_tensor *outputs;
    size_t dispatch_count; // these three are those of the plan with the most dispatches
    const char *const *dispatch_names;
    const char *manifest_sha256;
    size_t dimension_count;
    const rf_dimension *dimensions;
    size_t metadata_count;
    const rf_metadata *metadata; // the ONNX file's
    size_t plan_count;
    const rf_plan *plans;
} rf_contents;

// Checks all but the weights' checksums, which rf_model_load checks as it reads them. It needs no device.
RF_API rf_bundle *rf_bundle_open(const char *path, rf_error *error);
// The memory is not copied, so it must outlive the bundle.
RF_API rf_bundle *rf_bundle_open_memory(const void *data, size_t bytes, rf_error *error);
RF_API const rf_contents *rf_bundle_contents(const rf_bundle *bundle);
// The value under a key of the metadata, or NULL.
RF_API const char *rf_bundle_metadata(const rf_bundle *bundle, const char *key);
RF_API void rf_bundle_close(rf_bundle *bundle);

// Devices

typedef struct rf_device rf_device;

// `choice` is an index or a part of a name, or NULL for the device that is likely to be fastest.
RF_API rf_device *rf_device_open(const char *choice, rf_error *error);
// Its identity, limits and features as a JSON object, which lasts as long as the device is open. The first
// call runs test shaders on it. If the device or memory fails then, the result is the text "null".
RF_API const char *rf_device_description(const rf_device *device);
// The shaders that the device has compiled so far, to keep for a later process. They last until the next
// call.
RF_API const void *rf_device_save_cache(rf_device *device, size_t *bytes, rf_error *error);
// Call it before loading models. A damaged cache is an error, after which the device works as if it had been
// given none. That of another device or driver is ignored.
RF_API bool rf_device_load_cache(rf_device *device, const void *data, size_t bytes, rf_error *error);
RF_API void rf_device_close(rf_device *device);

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
RF_API rf_device *rf_device_adopt(const rf_vulkan *vulkan, rf_error *error);
#endif

// Models

typedef struct rf_model rf_model;

// What was read off the clocks for one submission.
typedef struct rf_reading {
    double wall_ms;
    size_t dispatch_count;
    const size_t *dispatches; // their numbers, in the order in which they ran
    size_t stamp_count;
    const uint64_t *stamps; // one before them, one after each, and then some with no work between them
    const struct rf_reading *next;
} rf_reading;

typedef struct {
    bool by_timestamps; // and otherwise by the host's clock, with a submission for each dispatch
    double wall_ms;     // from the kernels' first submission to their last fence
    double upload_ms;
    double download_ms;
    const rf_reading *readings; // what the dispatches' times come from, until the frame is timed again
    uint32_t stamp_bits;
    double stamp_period_ns;
    double empty_ms; // without timestamps: what a submission of nothing takes
} rf_timing;

// Takes the plans of the best target that the device accepts. The device and the bundle must stay open until
// the model is closed.
RF_API rf_model *rf_model_load(rf_device *device, rf_bundle *bundle, rf_error *error);
// The name of that target.
RF_API const char *rf_model_target(const rf_model *model);
// Takes a pointer for each input and each output, in the order of rf_contents, and waits for the result.
// Whatever its dtype, each is `count` 32-bit words. An output whose pointer is NULL is not copied.
// It uses frame 0, whose bindings it replaces.
RF_API bool rf_model_run(rf_model *model, const void *const *inputs, void *const *outputs, rf_error *error);
// A slower run, which also writes each dispatch's time to `dispatch_ms`.
RF_API bool rf_model_time(rf_model *model, const void *const *inputs, void *const *outputs,
                          double *dispatch_ms, rf_timing *timing, rf_error *error);
// How long the caches are that the model holds on the device.
RF_API uint64_t rf_model_state_length(const rf_model *model);
// Cuts them back. With 0 the next run starts afresh.
RF_API bool rf_model_cut_state(rf_model *model, uint64_t length, rf_error *error);
// It waits for frames that rf_frame_submit started. Commands of rf_frame_record must have ended.
RF_API void rf_model_close(rf_model *model);

// Frames

// A set of inputs and outputs, bound by name and checked. Bindings last from run to run. While one frame
// runs, another can be filled and submitted.
typedef struct rf_frame rf_frame;
enum { RF_MOST_FRAMES = 8 };

// The model's frame of that number, which is made when it is first asked for and closed with the model.
RF_API rf_frame *rf_model_frame(rf_model *model, size_t number, rf_error *error);

// `dtype` is the tensor's, or its `stored`. The array has no gaps, and is read whenever a run starts.
RF_API bool rf_frame_bind_input(rf_frame *frame, const char *name, const char *dtype, const void *data,
                                size_t bytes, rf_error *error);
// For an input whose shape may vary. Until it is set, it is the largest.
RF_API bool rf_frame_set_shape(rf_frame *frame, const char *name, size_t rank, const uint64_t *shape,
                               rf_error *error);
// It is written, with no gaps, whenever a run finishes. If its shape varies, `bytes` is the room that there
// is.
RF_API bool rf_frame_bind_output(rf_frame *frame, const char *name, const char *dtype, void *data,
                                 size_t bytes, rf_error *error);

// An output that stays on the device. It lasts as long as its model, and each run that is bound to it
// replaces its value and shape.
typedef struct rf_device_tensor rf_device_tensor;
RF_API const rf_device_tensor *rf_frame_keep_output(rf_frame *frame, const char *name, rf_error *error);
// It may be from any frame on the device, this one included.
RF_API bool rf_frame_bind_input_tensor(rf_frame *frame, const char *name, const rf_device_tensor *kept,
                                       rf_error *error);

// An output that is not bound is not copied. A cache's input that is not bound is what the last run left.
RF_API bool rf_frame_unbind(rf_frame *frame, const char *name, rf_error *error);

// Runs any model, and waits for the result.
RF_API bool rf_frame_run(rf_frame *frame, rf_error *error);
// A slower run. `dispatch_ms` has room for the dispatch_count of rf_contents, and gets each one's time.
RF_API bool rf_frame_time(rf_frame *frame, double *dispatch_ms, rf_timing *timing, rf_error *error);
// Starts a run and returns at once, as rf_frame_submit_with does with no semaphores.
RF_API bool rf_frame_submit(rf_frame *frame, rf_error *error);
// Waits for a submitted run, reports its faults, and writes the outputs that are bound to host memory.
RF_API bool rf_frame_finish(rf_frame *frame, rf_error *error);

// The extents that the last run gave an output, or NULL if there is no output of that name.
RF_API const uint64_t *rf_frame_shape(const rf_frame *frame, const char *name);
// The plan that the last run used, or NULL.
RF_API const rf_plan *rf_frame_plan(const rf_frame *frame);

#ifdef VK_VERSION_1_1
// A range that holds a whole tensor in its `stored` type, with the strides of its largest shape.
// Kernels use it in place if `usage` and `offset` allow. Otherwise the device copies it.
typedef struct {
    VkBuffer buffer;
    VkDeviceSize offset, bytes;
    VkBufferUsageFlags usage; // as the buffer was created with
} rf_vulkan_buffer;

RF_API bool rf_frame_bind_input_buffer(rf_frame *frame, const char *name, const char *dtype,
                                       const rf_vulkan_buffer *buffer, rf_error *error);
RF_API bool rf_frame_bind_output_buffer(rf_frame *frame, const char *name, const char *dtype,
                                        const rf_vulkan_buffer *buffer, rf_error *error);

typedef struct {
    uint32_t count;
    const VkSemaphore *semaphores;
    const uint64_t *values; // NULL unless some are timeline semaphores
} rf_semaphores;

// These two refuse a model whose branches or loops the host must read.

// Either list may be NULL. Call rf_frame_finish before the frame is used again.
RF_API bool rf_frame_submit_with(rf_frame *frame, const rf_semaphores *wait, const rf_semaphores *signal,
                                 rf_error *error);
// Adds a run, with barriers on both sides, to a command buffer that is being recorded. It may be submitted
// any number of times until the frame's bindings change. Call rf_frame_finish each time that it has ended.
// Shapes, and inputs in host memory, are read now.
RF_API bool rf_frame_record(rf_frame *frame, VkCommandBuffer commands, rf_error *error);
#endif

#ifdef __cplusplus
}
#endif
#endif
