// What a device replays. docs/bundles.md says what each part means.
#pragma once

#include "json.h"

// Vulkan's bound on every offset alignment, and on the atom of non-coherent memory.
enum { RF_ALIGNMENT_BYTES = 256 };

typedef enum { RF_CONSTANT, RF_ARENA, RF_INPUT, RF_OUTPUT, RF_STATUS } rf_role;
typedef enum { RF_STORAGE, RF_ADDRESS, RF_R32F, RF_R32I, RF_RGBA32F, RF_RGBA32I } rf_view;

typedef struct {
    rf_role role;
    uint64_t bytes;
} rf_buffer;

typedef struct {
    uint64_t buffer, offset, bytes;
    rf_view view;
} rf_binding;

typedef struct {
    const char *name;
    uint64_t subgroup_size;
    const uint32_t *code;
    size_t code_bytes;
} rf_shader;

typedef struct {
    const char *name;
    uint64_t shader;
    size_t binding_count;
    rf_binding *bindings;
    uint64_t workgroups[3];
    uint64_t pieces; // ranges of the workgroups, each after the first in a new submission
    bool barrier, submit;
} rf_dispatch;

// The inputs or the outputs.
typedef struct {
    size_t count;
    rf_tensor *tensors;
    uint64_t *buffers;
} rf_ports;

typedef struct {
    uint64_t offset;
    const char *message;
} rf_fault;

// A cooperative-matrix product.
typedef struct {
    uint64_t m, n, k;
    const char *operands, *accumulator;
} rf_matrix_shape;

typedef struct {
    size_t feature_count, matrix_count;
    const char **features;
    rf_matrix_shape *matrices;
    uint64_t invocations, shared_bytes, loop_trips;
    const char *unknown; // a key that this runner cannot check, or NULL
} rf_requirements;

typedef struct {
    size_t buffer_count, shader_count, dispatch_count, fault_count;
    rf_buffer *buffers;
    rf_shader *shaders;
    rf_dispatch *dispatches;
    rf_fault *faults;
    rf_ports inputs, outputs;
    rf_requirements requirements;
} rf_manifest;

// Reads all but the shaders' code, and checks that every number and range refers to something that exists.
// Its texts point into `root`.
bool rf_manifest_read(rf_manifest *manifest, const cJSON *root, rf_pool *pool, rf_error *error);

static inline bool rf_is_texel(rf_view view) {
    return view != RF_STORAGE && view != RF_ADDRESS;
}

static inline uint64_t rf_element_bytes(rf_view view) {
    return view == RF_RGBA32F || view == RF_RGBA32I ? 16 : 4;
}

// How many bindings of each sort a dispatch has.
typedef struct {
    uint32_t storage, texel, address;
} rf_binding_counts;

rf_binding_counts rf_count_bindings(const rf_dispatch *dispatch);
