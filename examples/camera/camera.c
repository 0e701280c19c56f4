// Runs a detector on raw frames, on the application's own device, with two frames in flight.
//
//     ridgefuse compile yolo.onnx --image rgba:1920x1080:fit=pad --target portable -o model.rfz
//     ffmpeg -i clip.mp4 -s 1920x1080 -f rawvideo -pix_fmt rgba frames.raw
//     camera model.rfz frames.raw shaders.cache [--record]
//
// Each frame reaches a buffer of the device's, as a camera's or a decoder's would, and the model reads it
// there. The library submits the model behind a semaphore. With --record it is a part of the application's
// own commands. The model's output is YOLO's, [1, 4 + classes, boxes], and each frame's likeliest box is printed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

enum { IN_FLIGHT = 2, BOX_ROWS = 4 };

typedef struct {
    gpu_slot slot;
    rf_frame *frame;
    float *rows;
    bool running;
} lane;

static gpu own;
static rf_error error;
static bool recording;

static void need(bool success) {
    if (!success) {
        fprintf(stderr, "error: %s\n", error.message);
        exit(2);
    }
}

// NULL if there is no such file. An application may have its bundle among its assets.
static void *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    fseek(file, 0, SEEK_END);
    *bytes = (size_t)ftell(file);
    rewind(file);
    void *data = malloc(*bytes);
    *bytes = data ? fread(data, 1, *bytes, file) : 0;
    fclose(file);
    return data;
}

static rf_model *load_with_cache(rf_device *device, rf_bundle *bundle, const char *path) {
    size_t bytes = 0;
    void *old = read_file(path, &bytes);
    const bool sound = !old || rf_device_load_cache(device, old, bytes, &error);
    if (!sound) // it may be some other file, so it is left alone
        fprintf(stderr, "warning: %s: %s\n", path, error.message);
    free(old);
    rf_model *model = rf_model_load(device, bundle, &error);
    need(model);
    const void *cache = rf_device_save_cache(device, &bytes, &error);
    FILE *file = sound && cache ? fopen(path, "wb") : NULL;
    if (file) {
        fwrite(cache, 1, bytes, file);
        fclose(file);
    }
    return model;
}

// Bindings and commands are made once, and serve every frame that takes this lane.
static lane make_lane(rf_model *model, const rf_contents *contents, size_t number) {
    const rf_tensor *input = contents->inputs, *output = contents->outputs;
    lane made = {gpu_make_slot(&own, input->count), rf_model_frame(model, number, &error),
                 calloc(output->count, sizeof(float)), false};
    const gpu_slot *slot = &made.slot;
    need(made.frame &&
         rf_frame_bind_input_buffer(made.frame, input->name, "uint8", &slot->picture.range, &error));
    need(rf_frame_bind_output(made.frame, output->name, "float32", made.rows, output->count * sizeof(float),
                              &error));

    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    const VkBufferCopy whole = {.size = input->count};
    must(vkBeginCommandBuffer(slot->commands, &begin));
    vkCmdCopyBuffer(slot->commands, slot->captured.range.buffer, slot->picture.range.buffer, 1, &whole);
    need(!recording || rf_frame_record(made.frame, slot->commands, &error));
    must(vkEndCommandBuffer(slot->commands));
    return made;
}

static void start(lane *next) {
    const gpu_slot *slot = &next->slot;
    const VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                     .pCommandBuffers = &slot->commands, .signalSemaphoreCount = !recording,
                                     .pSignalSemaphores = &slot->copied};
    must(vkQueueSubmit(own.vulkan.queue, 1, &submission, slot->ended));
    const rf_semaphores wait = {1, &slot->copied, NULL};
    need(recording || rf_frame_submit_with(next->frame, &wait, NULL, &error));
    next->running = true;
}

// Ultralytics' exporter keeps the classes under the key "names", as {0: 'person', 1: 'bicycle'}.
static void print_class(const char *names, size_t number) {
    char key[32];
    const int length = snprintf(key, sizeof key, "%zu: '", number);
    const char *found = names ? strstr(names, key) : NULL;
    if (found)
        printf("%.*s", (int)strcspn(found + length, "'"), found + length);
    else
        printf("%zu", number);
}

static void print_likeliest(const float *rows, const rf_bundle *bundle) {
    const rf_tensor *output = rf_bundle_contents(bundle)->outputs;
    const size_t boxes = output->shape[2];
    size_t best = BOX_ROWS * boxes;
    for (size_t i = best; i < output->count; i++)
        best = rows[i] > rows[best] ? i : best;
    print_class(rf_bundle_metadata(bundle, "names"), best / boxes - BOX_ROWS);
    printf(" %.9g at", rows[best]);
    for (size_t row = 0; row < BOX_ROWS; row++)
        printf(" %.9g", rows[row * boxes + best % boxes]);
    putchar('\n');
}

static void finish(lane *last, const rf_bundle *bundle) {
    if (!last->running)
        return;
    must(vkWaitForFences(own.vulkan.device, 1, &last->slot.ended, VK_TRUE, UINT64_MAX));
    must(vkResetFences(own.vulkan.device, 1, &last->slot.ended));
    need(rf_frame_finish(last->frame, &error));
    last->running = false;
    print_likeliest(last->rows, bundle);
}

static void detect(rf_model *model, const rf_bundle *bundle, FILE *frames) {
    const rf_contents *contents = rf_bundle_contents(bundle);
    lane lanes[IN_FLIGHT];
    for (size_t i = 0; i < IN_FLIGHT; i++)
        lanes[i] = make_lane(model, contents, i);
    size_t turn = 0;
    while (fread(lanes[turn].slot.captured.mapped, contents->inputs->count, 1, frames)) {
        start(&lanes[turn]);
        turn = (turn + 1) % IN_FLIGHT;
        finish(&lanes[turn], bundle);
    }
    for (size_t i = 0; i < IN_FLIGHT; i++)
        finish(&lanes[(turn + i) % IN_FLIGHT], bundle);
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        gpu_free_slot(&own, &lanes[i].slot);
        free(lanes[i].rows);
    }
}

static bool is_detector(const rf_contents *contents) {
    const rf_tensor *output = contents->outputs;
    return contents->input_count == 1 && contents->output_count && output->rank == 3 &&
           output->shape[1] > BOX_ROWS && output->count;
}

int main(int count, char **words) {
    recording = count == 5 && !strcmp(words[4], "--record");
    size_t bytes = 0;
    void *asset = count == 4 || recording ? read_file(words[1], &bytes) : NULL;
    FILE *frames = asset ? fopen(words[2], "rb") : NULL;
    if (!frames) {
        fputs("usage: camera MODEL.rfz FRAMES.raw CACHE [--record], where the first two exist\n", stderr);
        return 2;
    }
    rf_bundle *bundle = rf_bundle_open_memory(asset, bytes, &error);
    need(bundle);
    if (!is_detector(rf_bundle_contents(bundle))) {
        fputs("error: the model must take one frame, and give [1, 4 + classes, boxes]\n", stderr);
        return 2;
    }
    gpu_open(&own);
    rf_device *device = rf_device_adopt(&own.vulkan, &error);
    need(device);
    rf_model *model = load_with_cache(device, bundle, words[3]);
    fprintf(stderr, "Running the plan for %s\n", rf_model_target(model));

    detect(model, bundle, frames);

    rf_model_close(model);
    rf_device_close(device);
    gpu_close(&own);
    rf_bundle_close(bundle);
    fclose(frames);
    free(asset);
    return 0;
}
