// Each line is a command and its arguments, with tabs between them. The answer is one line: a result and "=",
// or an error's message, "!" and its kind. Data are in hexadecimal, and lie in numbered slots.
#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quirks.h"

enum { MOST = 256, MOST_WORDS = 16 };

typedef struct {
    unsigned char *data; // of just that size, for the sanitiser; or a buffer's mapped memory
    size_t bytes;
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkBufferUsageFlags usage;
    const rf_device_tensor *tensor;
    rf_device *device;
    rf_bundle *bundle;
    rf_model *model;
    VkSemaphore semaphore;
} slot;

static const rf_vulkan *vulkan;
static slot slots[MOST], *opened;
static rf_frame *frame;
static VkCommandBuffer commands;
static rf_error error;
static char *words[MOST_WORDS];
static size_t word_count;

static uint64_t number(size_t word) {
    return strtoull(words[word], NULL, 10);
}

static slot *named(size_t word) {
    return &slots[number(word)];
}

static bool is(const char *command) {
    return !strcmp(words[0], command);
}

static void make_buffer(slot *made, bool addressed) {
    const VkBufferCreateInfo buffer = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = made->bytes,
                                       .usage = made->usage};
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkPhysicalDeviceMemoryProperties types;
    VkMemoryRequirements needs;
    vkCreateBuffer(vulkan->device, &buffer, NULL, &made->buffer);
    vkGetBufferMemoryRequirements(vulkan->device, made->buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(vulkan->physical_device, &types);
    VkMemoryAllocateInfo request = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, addressed ? &flags : NULL,
                                    needs.size, 0};
    while (!(types.memoryTypes[request.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        request.memoryTypeIndex++;
    vkAllocateMemory(vulkan->device, &request, NULL, &made->memory);
    vkBindBufferMemory(vulkan->device, made->buffer, made->memory, 0);
    vkMapMemory(vulkan->device, made->memory, 0, VK_WHOLE_SIZE, 0, (void **)&made->data);
}

static bool handle_slots(void) {
    slot *own = named(1);
    if (is("make")) { // SLOT BYTES USAGE
        own->bytes = number(2);
        if ((own->usage = (VkBufferUsageFlags)number(3)))
            make_buffer(own, own->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT);
        else
            own->data = malloc(own->bytes);
    }
    for (size_t i = 0; is("write") && i < own->bytes; i++)
        own->data[i] = (unsigned char)strtoul((char[]){words[2][2 * i], words[2][2 * i + 1], 0}, NULL, 16);
    for (size_t i = 0; is("read") && i < own->bytes; i++)
        printf("%02x", own->data[i]);
    return true;
}

// NAME DTYPE SLOT OFFSET BYTES
static bool bind(bool input) {
    const slot *own = named(3);
    const rf_vulkan_buffer range = {own->buffer, number(4), number(5), own->usage};
    if (own->buffer)
        return (input ? rf_frame_bind_input_buffer : rf_frame_bind_output_buffer)(frame, words[1], words[2],
                                                                                  &range, &error);
    return input ? rf_frame_bind_input(frame, words[1], words[2], own->data, range.bytes, &error)
                 : rf_frame_bind_output(frame, words[1], words[2], own->data, range.bytes, &error);
}

static bool record(void) {
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    vkBeginCommandBuffer(commands, &begin);
    const bool recorded = rf_frame_record(frame, commands, &error);
    return vkEndCommandBuffer(commands) == VK_SUCCESS && recorded;
}

static bool replay(void) {
    const VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                     .pCommandBuffers = &commands};
    vkQueueSubmit(vulkan->queue, 1, &submission, VK_NULL_HANDLE);
    vkQueueWaitIdle(vulkan->queue);
    return rf_frame_finish(frame, &error);
}

static rf_semaphores semaphores(size_t word) {
    const VkSemaphoreCreateInfo description = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
    if (*words[word] && !named(word)->semaphore)
        vkCreateSemaphore(vulkan->device, &description, NULL, &named(word)->semaphore);
    return (rf_semaphores){*words[word] != 0, &named(word)->semaphore, NULL};
}

static bool handle_runs(void) {
    if (is("submit_with")) { // WAIT SIGNAL
        const rf_semaphores wait = semaphores(1), signal = semaphores(2);
        return rf_frame_submit_with(frame, &wait, &signal, &error);
    }
    if (is("time")) {
        double dispatch_ms[MOST];
        rf_timing timing;
        return rf_frame_time(frame, dispatch_ms, &timing, &error);
    }
    if (is("words")) // INPUT OUTPUT
        return rf_model_run(opened->model, (const void *[]){named(1)->data}, (void *[]){named(2)->data},
                            &error);
    if (is("record") || is("replay"))
        return is("record") ? record() : replay();
    if (!is("run") && !is("submit") && !is("finish"))
        abort();
    return (is("run") ? rf_frame_run : is("submit") ? rf_frame_submit : rf_frame_finish)(frame, &error);
}

static bool handle_frames(void) {
    uint64_t shape[MOST_WORDS];
    if (is("input") || is("output"))
        return bind(is("input"));
    if (is("unbind"))
        return rf_frame_unbind(frame, words[1], &error);
    if (is("keep"))
        return (named(2)->tensor = rf_frame_keep_output(frame, words[1], &error));
    if (is("feed"))
        return rf_frame_bind_input_tensor(frame, words[1], named(2)->tensor, &error);
    if (is("set_shape")) {
        for (size_t i = 2; i < word_count; i++)
            shape[i - 2] = number(i);
        return rf_frame_set_shape(frame, words[1], word_count - 2, shape, &error);
    }
    if (is("shape")) { // NAME RANK
        for (size_t axis = 0; axis < number(2); axis++)
            printf("%" PRIu64 " ", rf_frame_shape(frame, words[1])[axis]);
        return true;
    }
    if (is("plan"))
        return printf("%td", rf_frame_plan(frame) - rf_bundle_contents(opened->bundle)->plans);
    return handle_runs();
}

static bool handle_models(void) {
    size_t bytes = 0;
    if (is("device"))
        return (named(1)->device = rf_device_adopt(vulkan, &error));
    if (is("load_cache")) // DEVICE SLOT
        return rf_device_load_cache(named(1)->device, named(2)->data, named(2)->bytes, &error);
    if (is("save_cache")) {
        const unsigned char *data = rf_device_save_cache(named(1)->device, &bytes, &error);
        for (size_t i = 0; data && i < bytes; i++)
            printf("%02x", data[i]);
        return data;
    }
    if (is("load")) { // DEVICE SLOT, which holds a bundle
        slot *own = named(2);
        return (own->bundle = rf_bundle_open_memory(own->data, own->bytes, &error)) &&
               (own->model = rf_model_load(named(1)->device, own->bundle, &error));
    }
    if (is("close")) {
        rf_model_close(named(1)->model);
        named(1)->model = NULL;
        return true;
    }
    if (is("frame")) // MODEL NUMBER
        return (frame = rf_model_frame((opened = named(1))->model, number(2), &error));
    if (is("target"))
        return fputs(rf_model_target(opened->model), stdout) >= 0;
    if (is("metadata")) {
        const char *value = rf_bundle_metadata(opened->bundle, words[1]);
        return fputs(value ? value : "NULL", stdout) >= 0;
    }
    if (is("state_length"))
        return printf("%" PRIu64, rf_model_state_length(opened->model));
    if (is("cut_state"))
        return rf_model_cut_state(opened->model, number(1), &error);
    if (is("copied_bytes"))
        return printf("%" PRIu64, quirks.copied_bytes);
    return is("make") || is("write") || is("read") ? handle_slots() : handle_frames();
}

static void close_slots(void) {
    for (slot *each = slots; each < slots + MOST; each++)
        rf_model_close(each->model);
    for (slot *each = slots; each < slots + MOST; each++) {
        rf_device_close(each->device);
        rf_bundle_close(each->bundle);
        free(each->buffer ? NULL : each->data);
        vkDestroyBuffer(vulkan->device, each->buffer, NULL);
        vkFreeMemory(vulkan->device, each->memory, NULL);
        vkDestroySemaphore(vulkan->device, each->semaphore, NULL);
    }
}

void follow_script(const rf_vulkan *given) {
    vulkan = given;
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT};
    VkCommandBufferAllocateInfo request = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandBufferCount = 1};
    vkCreateCommandPool(vulkan->device, &pool, NULL, &request.commandPool);
    vkAllocateCommandBuffers(vulkan->device, &request, &commands);
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, stdin) > 0; fflush(stdout)) {
        char *rest = line;
        line[strlen(line) - 1] = '\0';
        for (word_count = 0; rest;)
            words[word_count++] = strsep(&rest, "\t");
        if (handle_models()) {
            puts("=");
            continue;
        }
        for (char *end; (end = strchr(error.message, '\n'));)
            *end = ' ';
        printf("%s!%d\n", error.message, error.kind);
    }
    free(line);
    close_slots();
    vkDestroyCommandPool(vulkan->device, request.commandPool, NULL);
    printf("%d\n", quirks.live_objects);
}
