// A device's compiled shaders, from one process to the next. Drivers trust what they are given and may crash
// on damage, so it goes under a header of our own.
#include "base/sha256.h"
#include "device/scope.h"

static const char MAGIC[16] = "Ridgefuse cache";

typedef struct {
    char magic[sizeof MAGIC];
    char sha256[RF_SHA256_DIGITS + 1]; // of the driver's data, which follow
} header;

static header header_for(const uint8_t *data, size_t bytes) {
    header made;
    memcpy(made.magic, MAGIC, sizeof MAGIC);
    rf_sha256 hash = rf_sha256_start();
    rf_sha256_add(&hash, data, bytes);
    rf_sha256_finish(&hash, made.sha256);
    return made;
}

static bool create(rf_device *device, const void *data, size_t bytes, VkPipelineCache *cache,
                   rf_error *error) {
    const VkPipelineCacheCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
        .initialDataSize = bytes,
        .pInitialData = data,
    };
    VkPipelineCache made;
    RF_TRY(RF_DEVICE_CALL(device, error, CreatePipelineCache, &description, NULL, &made));
    *cache = made;
    return true;
}

bool rf_open_cache(rf_device *device, rf_error *error) {
    return create(device, NULL, 0, &device->cache, error);
}

static bool is_for(const rf_device *device, const uint8_t *data, size_t bytes) {
    const VkPhysicalDeviceProperties *own = &device->physical.properties;
    VkPipelineCacheHeaderVersionOne start;
    RF_TRY(bytes >= sizeof start);
    memcpy(&start, data, sizeof start);
    return start.vendorID == own->vendorID && start.deviceID == own->deviceID &&
           !memcmp(start.pipelineCacheUUID, own->pipelineCacheUUID, VK_UUID_SIZE);
}

static bool is_whole(const uint8_t *data, size_t bytes) {
    RF_TRY(data && bytes >= sizeof(header));
    const header expected = header_for(data + sizeof(header), bytes - sizeof(header));
    return !memcmp(data, &expected, sizeof expected);
}

bool rf_device_load_cache(rf_device *device, const void *data, size_t bytes, rf_error *error) {
    if (!is_whole(data, bytes))
        return rf_fail(
            error, RF_ERROR_INPUT,
            "the pipeline cache is cut short, altered or not Ridgefuse's. Delete it, and save it anew.");
    data = (const uint8_t *)data + sizeof(header);
    bytes -= sizeof(header);
    if (!is_for(device, data, bytes))
        return true;
    rf_pool temporary = {0};
    void *aligned = rf_allocate(&temporary, bytes, 1, error); // drivers read it in place
    VkPipelineCache loaded = VK_NULL_HANDLE;
    bool merged = aligned && create(device, memcpy(aligned, data, bytes), bytes, &loaded, error) &&
                  RF_DEVICE_CALL(device, error, MergePipelineCaches, device->cache, 1, &loaded);
    device->vk.DestroyPipelineCache(device->handle, loaded, NULL);
    rf_pool_free(&temporary);
    return merged;
}

const void *rf_device_save_cache(rf_device *device, size_t *bytes, rf_error *error) {
    uint8_t *saved;
    rf_pool_free(&device->saved_cache);
    if (!RF_DEVICE_CALL(device, error, GetPipelineCacheData, device->cache, bytes, NULL) ||
        !RF_NEW(&device->saved_cache, saved, sizeof(header) + *bytes, error) ||
        !RF_DEVICE_CALL(device, error, GetPipelineCacheData, device->cache, bytes, saved))
        return NULL;
    const header start = header_for(saved, *bytes);
    memmove(saved + sizeof start, saved, *bytes);
    *bytes += sizeof start;
    return memcpy(saved, &start, sizeof start);
}
