// What a device allows, in the compiler's terms: the DeviceInfo of ridgefuse/target/device.py.
#pragma once

#include "bundle/manifest.h"
#include "device/physical.h"

enum { RF_MOST_ADDRESSES = 16 }; // they fill the 128 bytes of push constants that every device has

typedef struct {
    uint64_t workgroups_per_axis, invocations, shared_bytes, storage_bindings, texel_bindings;
    uint64_t binding_bytes, texel_elements, allocation_bytes, offset_alignment, memory_bytes;
    uint64_t loop_trips; // 0 where loops have no cap
    uint64_t subgroups;  // in a workgroup that relies on their size; 0 where that cannot be chosen
} rf_limits;

typedef struct {
    rf_limits limits;
    uint32_t subgroup_size;
    uint32_t subgroup_sizes; // each that a shader may rely on is a bit
    bool subgroup_shuffle, subgroup_arithmetic, int64, float16, int8_dot, device_address, preserve_nan;
    bool int8_dot_emulated, float16_nan, float16_denormals, float16_rounding;
    size_t matrix_shape_count;
    rf_matrix_shape *matrix_shapes;
    bool unified_memory;
} rf_info;

// All that needs no probe: loops have no cap yet, and subgroups and matrices are only claimed.
bool rf_info_claimed(rf_info *info, const rf_vk *vk, const rf_physical *physical, rf_pool *pool,
                     rf_error *error);
bool rf_is_known_feature(const char *feature);
// By a manifest's name for it. No device has a feature whose name is unknown.
bool rf_info_has(const rf_info *info, const char *feature);
bool rf_info_has_matrix(const rf_info *info, const rf_matrix_shape *shape);
// As JSON, to be freed with cJSON_free.
char *rf_info_describe(const rf_info *info, const rf_physical *physical, rf_error *error);
