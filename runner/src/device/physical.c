#include "device/physical.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_QUEUE_FAMILIES = 64 };

// The lower the rank, the faster such a device is likely to be.
static const struct {
    const char *name;
    int rank;
} KINDS[] = {
    [VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU] = {"discrete", 0},
    [VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU] = {"integrated", 1},
    [VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU] = {"virtual", 2},
    [VK_PHYSICAL_DEVICE_TYPE_OTHER] = {"other", 3},
    [VK_PHYSICAL_DEVICE_TYPE_CPU] = {"software", 4},
};

static size_t kind_of(const rf_physical *physical) {
    size_t type = (size_t)physical->properties.deviceType;
    return type < RF_COUNT(KINDS) ? type : VK_PHYSICAL_DEVICE_TYPE_OTHER;
}

const char *rf_physical_kind(const rf_physical *physical) {
    return KINDS[kind_of(physical)].name;
}

// Takes the first compute family that has timestamps, or else the first.
static bool find_queue_family(rf_physical *physical, const rf_vk *vk, uint32_t wanted) {
    VkQueueFamilyProperties families[MOST_QUEUE_FAMILIES];
    uint32_t count = MOST_QUEUE_FAMILIES;
    vk->GetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        bool allowed = families[i].queueFlags & VK_QUEUE_COMPUTE_BIT &&
                       (wanted == i || wanted == VK_QUEUE_FAMILY_IGNORED);
        if (allowed && (!found || (!physical->timestamp_bits && families[i].timestampValidBits))) {
            physical->queue_family = i;
            physical->timestamp_bits = families[i].timestampValidBits;
            found = true;
        }
    }
    return found;
}

static void query(const rf_physical *physical, const rf_vk *vk, void *properties) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = properties};
    vk->GetPhysicalDeviceProperties2(physical->handle, &all);
}

#define QUERY(member, type)                                                                                  \
    (physical->member.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type##_PROPERTIES,                         \
     query(physical, vk, &physical->member))

bool rf_physical_query(rf_physical *physical, const rf_vk *vk, VkPhysicalDevice handle, uint32_t instance_api,
                       uint32_t queue_family, rf_error *error) {
    *physical = (rf_physical){.handle = handle};
    vk->GetPhysicalDeviceProperties(handle, &physical->properties);
    physical->api = (uint32_t)rf_min(instance_api, physical->properties.apiVersion);
    physical->usable = physical->api >= VK_API_VERSION_1_1 && find_queue_family(physical, vk, queue_family);
    if (!physical->usable)
        return true;
    RF_TRY(rf_options_offered(&physical->options, vk, handle, physical->api, error));
    vk->GetPhysicalDeviceMemoryProperties(handle, &physical->memory);
    const bool *has = physical->options.has;
    QUERY(subgroups, SUBGROUP);
    QUERY(maintenance_3, MAINTENANCE_3);
    if (has[RF_MAINTENANCE_4])
        QUERY(maintenance_4, MAINTENANCE_4);
    if (has[RF_DRIVER_PROPERTIES])
        QUERY(driver, DRIVER);
    if (has[RF_FLOAT_CONTROLS])
        QUERY(float_controls, FLOAT_CONTROLS);
    if (has[RF_SIZE_CONTROL])
        QUERY(size_control, SUBGROUP_SIZE_CONTROL);
    if (has[RF_DOT_PRODUCT])
        QUERY(dot_product, SHADER_INTEGER_DOT_PRODUCT);
    return true;
}

uint32_t rf_claimed_subgroup_size(const rf_physical *physical) {
    return physical->subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT
               ? physical->subgroups.subgroupSize
               : 0;
}

bool rf_can_require_subgroup_size(const rf_physical *physical, uint64_t size, uint64_t invocations) {
    const VkPhysicalDeviceSubgroupSizeControlProperties *control = &physical->size_control;
    return physical->options.features.size_control.subgroupSizeControl &&
           control->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
           control->minSubgroupSize <= size && size <= control->maxSubgroupSize &&
           invocations <= control->maxComputeWorkgroupSubgroups * size;
}

uint32_t rf_subgroup_choices(const rf_physical *physical) {
    uint32_t sizes = 0, claimed = rf_claimed_subgroup_size(physical);
    for (uint32_t size = 1; size <= RF_LARGEST_SUBGROUP; size *= 2)
        sizes |= rf_can_require_subgroup_size(physical, size, 1) ? size : 0;
    return sizes & claimed && sizes != claimed ? sizes : 0;
}

static bool contains_in_any_case(const char *text, const char *part) {
    do {
        size_t same = 0;
        while (part[same] && tolower((unsigned char)text[same]) == tolower((unsigned char)part[same]))
            same++;
        if (!part[same])
            return true;
    } while (*text++);
    return false;
}

// 2 for its index or a part of its name, 1 for a part of its driver's name, and else 0.
static int match(const rf_physical *physical, uint32_t index, const char *choice) {
    size_t digits = strspn(choice, "0123456789");
    if (digits && digits <= 2 && !choice[digits]) // "4090" is a name
        return strtoul(choice, NULL, 10) == index ? 2 : 0;
    return contains_in_any_case(physical->properties.deviceName, choice)
               ? 2
               : contains_in_any_case(physical->driver.driverName, choice);
}

static bool is_better(const rf_physical *a, const rf_physical *b) {
    if (a->usable != b->usable)
        return a->usable;
    if (kind_of(a) != kind_of(b))
        return KINDS[kind_of(a)].rank < KINDS[kind_of(b)].rank;
    // A software driver's subgroup is as wide as the vectors that it uses.
    return kind_of(a) == VK_PHYSICAL_DEVICE_TYPE_CPU &&
           rf_claimed_subgroup_size(a) > rf_claimed_subgroup_size(b);
}

bool rf_physical_choose(rf_physical *chosen, const rf_vk *vk, VkInstance instance, uint32_t instance_api,
                        const char *choice, rf_pool *pool, rf_error *error) {
    VkPhysicalDevice *handles = NULL;
    uint32_t count = 0;
    if (!RF_LIST(vk, error, pool, handles, count, EnumeratePhysicalDevices, instance) || !count)
        return rf_no_driver(error, "no Vulkan driver with a device was found");

    rf_error unmatched;
    rf_fail(&unmatched, RF_ERROR_DEVICE,
            "no device matches '%.100s'. Give an index or a part of a name:", choice);
    int best_match = 0;
    for (uint32_t i = 0; i < count; i++) {
        rf_physical each;
        RF_TRY(rf_physical_query(&each, vk, handles[i], instance_api, VK_QUEUE_FAMILY_IGNORED, error));
        rf_explain(&unmatched, "\n  %" PRIu32 ": %s (%s)", i, each.properties.deviceName,
                   rf_physical_kind(&each));
        int matched = match(&each, i, choice);
        if (matched > best_match || (matched && matched == best_match && is_better(&each, chosen))) {
            *chosen = each;
            best_match = matched;
        }
    }
    if (!best_match)
        *error = unmatched;
    return best_match > 0;
}
