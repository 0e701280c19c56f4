// An application with a device of its own. It runs a bundle that has one float input and one float output
// on 0, 1, 2, ... and prints what happened as JSON.
//
//     application BUNDLE [WORD]...
//
// The words are quirks, how features are enabled (by default none are), "fail_in_turn", or "script",
// with which it ignores BUNDLE and follows a script.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quirks.h"
#include "script.h"

static const char *const MATRICES = "VK_KHR_cooperative_matrix";
static char **words;

static bool asked(const char *wanted) {
    for (char **word = words; *word; word++)
        if (!strcmp(*word, wanted))
            return true;
    return false;
}

static void must(VkResult result) {
    if (result < 0)
        abort();
}

static bool run(rf_device *device, rf_bundle *bundle, bool print, rf_error *error) {
    const rf_contents *contents = rf_bundle_contents(bundle);
    size_t input_count = contents->inputs[0].count, output_count = contents->outputs[0].count;
    float *x = calloc(input_count, sizeof *x), *y = calloc(2 * output_count, sizeof *y);
    double *dispatch_ms = calloc(contents->dispatch_count, sizeof *dispatch_ms);
    for (size_t i = 0; i < input_count; i++)
        x[i] = (float)i;
    const void *inputs[] = {x};
    void *outputs[] = {y}, *timed_outputs[] = {y + output_count};

    rf_timing timing;
    rf_model *model = rf_model_load(device, bundle, error);
    quirks.submissions = 0;
    bool done = model && rf_model_run(model, inputs, outputs, error);
    int submissions = quirks.submissions;
    done = done && rf_model_time(model, inputs, timed_outputs, dispatch_ms, &timing, error);
    if (done && print) {
        rf_error missing = {0};
        rf_model_run(model, NULL, NULL, &missing);
        printf("\"without_inputs\": \"%s\", \"submissions\": %d, ", missing.message, submissions);
        printf("\"by_timestamps\": %d, \"wall_ms\": %g, \"dispatch_ms\": [", timing.by_timestamps,
               timing.wall_ms);
        for (size_t i = 0; i < contents->dispatch_count; i++)
            printf("%s%g", i ? ", " : "", dispatch_ms[i]);
        printf("], \"outputs\": [");
        for (size_t i = 0; i < 2 * output_count; i++)
            printf("%s%.9g", i ? ", " : "", y[i]);
        printf("], ");
    }
    rf_model_close(model);
    free(x), free(y), free(dispatch_ms);
    return done;
}

// Makes each call that can fail do so in turn, and counts those that were reported and left nothing behind.
static void fail_in_turn(rf_device *device, rf_bundle *bundle) {
    int clean = 0;
    for (quirks.failing_call = 1;; quirks.failing_call++) {
        rf_error error;
        quirks.calls = 0;
        if (run(device, bundle, false, &error))
            break;
        clean += error.kind == RF_ERROR_DEVICE && strstr(error.message, "out of device memory") &&
                 !quirks.live_objects;
    }
    printf("\"calls\": %d, \"failed_cleanly\": %d, ", quirks.calls, clean);
    quirks.failing_call = 0;
}

static bool use(const rf_vulkan *vulkan, const char *path) {
    rf_error error;
    rf_bundle *bundle = rf_bundle_open(path, &error);
    rf_device *device = bundle ? rf_device_adopt(vulkan, &error) : NULL;
    printf("{");
    if (device && asked("fail_in_turn"))
        fail_in_turn(device, bundle);
    bool done = device && run(device, bundle, true, &error);
    printf("\"pipelines\": %d, \"fence_polls\": %d, ", quirks.pipelines, quirks.fence_polls);
    if (device)
        printf("\"device\": %s, ", rf_device_description(device));
    rf_device_close(device);
    rf_bundle_close(bundle);
    printf("\"live_objects\": %d}\n", quirks.live_objects);
    if (!done)
        fprintf(stderr, "error: %s\n", error.message);
    return done;
}

int main(int count, char **arguments) {
    if (count < 2)
        return 2;
    words = arguments + 2;
    quirks.no_timestamps = asked("no_timestamps");
    quirks.frozen_timestamps = asked("frozen_timestamps");
    quirks.incoherent = asked("incoherent");
    quirks.uncached = asked("uncached");
    quirks.discrete = asked("discrete");
    quirks.wrong_shuffles = asked("wrong_shuffles");
    quirks.wrong_matrices = asked("wrong_matrices");
    quirks.no_matrices = asked("no_matrices");
    quirks.wrong_size = asked("wrong_size");

    rf_vulkan vulkan = {
        .get_instance_proc_addr = quirky_instance_function,
        .api_version = asked("all_features") ? VK_API_VERSION_1_3 : VK_API_VERSION_1_1,
    };
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = vulkan.api_version};
    const VkInstanceCreateInfo instance = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                           .pApplicationInfo = &application};
    uint32_t one = 1;
    must(vkCreateInstance(&instance, NULL, &vulkan.instance));
    must(vkEnumeratePhysicalDevices(vulkan.instance, &one, &vulkan.physical_device));

    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, 0, 1, &priority};
    VkDeviceCreateInfo device = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                 .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue};
    VkPhysicalDeviceVulkan13Features of_1_3 = {.sType =
                                                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    VkPhysicalDeviceVulkan12Features of_1_2 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                               &of_1_3};
    VkPhysicalDeviceVulkan11Features of_1_1 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                               &of_1_2};
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &of_1_1};
    // Older headers lack the struct of cooperative matrices' features.
    struct {
        VkStructureType sType;
        void *pNext;
        VkBool32 features[2];
    } matrices = {1000506000, NULL, {0}};
    if (asked("matrices")) {
        of_1_3.pNext = &matrices;
        device.enabledExtensionCount = 1;
        device.ppEnabledExtensionNames = &MATRICES;
    }
    if (asked("all_features")) {
        vkGetPhysicalDeviceFeatures2(vulkan.physical_device, &all);
        device.pNext = &all;
    } else if (asked("core_features")) {
        vkGetPhysicalDeviceFeatures(vulkan.physical_device, &all.features);
        device.pEnabledFeatures = &all.features;
    }
    must(vkCreateDevice(vulkan.physical_device, &device, NULL, &vulkan.device));
    vkGetDeviceQueue(vulkan.device, 0, 0, &vulkan.queue);
    vulkan.created_with = &device;

    if (asked("script"))
        follow_script(&vulkan);
    bool done = asked("script") || use(&vulkan, arguments[1]);
    must(vkDeviceWaitIdle(vulkan.device)); // it is still the application's
    vkDestroyDevice(vulkan.device, NULL);
    vkDestroyInstance(vulkan.instance, NULL);
    return done ? 0 : 3;
}
