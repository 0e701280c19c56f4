// What a device replays. docs/bundles.md says what each part means.
#pragma once

#include "base/elements.h"
#include "base/extents.h"
#include "bundle/archive.h"
#include "bundle/json.h"

// Vulkan's bound on every offset alignment, and on the atom of non-coherent memory.
enum { RF_ALIGNMENT_BYTES = 256 };
// In the place of an offset in the sizes buffer, or of a buffer's number.
#define RF_NONE UINT64_MAX

typedef enum { RF_CONSTANT, RF_ARENA, RF_INPUT, RF_OUTPUT, RF_STATUS, RF_SIZES, RF_STATE } rf_role;
typedef enum { RF_STORAGE, RF_ADDRESS, RF_UNIFORM, RF_R32F, RF_R32I, RF_RGBA32F, RF_RGBA32I } rf_view;

typedef struct {
    rf_role role;
    uint64_t bytes;
    const char *key;
    const rf_entry *contents;    // of a constant
    const struct rf_port *input; // that lies in it, if any
    unsigned views;              // a bit for each through which a dispatch binds it
    bool written;                // by a dispatch
} rf_buffer;

typedef struct {
    uint64_t buffer, offset, bytes;
    rf_view view;
    bool written;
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
    uint64_t pieces;   // ranges of the workgroups, each after the first in a new submission
    uint64_t indirect; // where in the sizes buffer the counts of workgroups lie
    const char *node;  // the first of its ONNX nodes, or else its name
    bool barrier, submit;
    bool derives; // it writes to the sizes buffer
} rf_dispatch;

typedef struct rf_port {
    const char *name;
    const rf_type *dtype, *stored;
    size_t rank;
    uint64_t *shape;
    uint64_t *live; // for each axis, where in the sizes buffer its extent lies
    uint64_t buffer;
} rf_port;

// The inputs or the outputs.
typedef struct {
    size_t count;
    rf_port *items;
} rf_ports;

typedef struct {
    uint64_t offset;
    const char *message;
    const char *outgrown; // the computed extent that needed the word's value, or NULL
} rf_fault;

typedef struct {
    rf_dimension range;
    uint64_t offset; // in the sizes buffer
} rf_placed_dimension;

typedef struct {
    size_t count;
    struct rf_step *items;
} rf_steps;

typedef struct rf_step {
    enum { RF_RUN, RF_IF, RF_REPEAT, RF_WHILE } kind;
    uint64_t first, count; // a run's dispatches
    double share;          // of the time that a submission may take
    uint64_t word;         // a condition, or a live number of trips
    uint64_t trips;        // the most
    rf_steps body, otherwise;
    const char *message; // for too many trips
} rf_step;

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
    size_t buffer_count, shader_count, dispatch_count, fault_count, dimension_count;
    rf_buffer *buffers;
    rf_shader *shaders;
    rf_dispatch *dispatches;
    rf_fault *faults;
    rf_placed_dimension *dimensions;
    uint64_t sizes; // the number of that buffer
    rf_steps steps; // none if each dispatch runs once
    rf_ports inputs, outputs;
    rf_requirements requirements;
} rf_manifest;

// Reads all but the shaders' code and the constants' contents, and checks that every number and range refers
// to something that exists. Its texts point into `root`.
bool rf_manifest_read(rf_manifest *manifest, const cJSON *root, rf_pool *pool, rf_error *error);

// manifest_sizes.c

// Its dimensions, ports and steps, once the rest has been read.
bool rf_manifest_read_sizes(rf_manifest *manifest, const cJSON *root, rf_json *json);

bool rf_in_buffer(const rf_manifest *manifest, uint64_t buffer, uint64_t offset, uint64_t bytes);
// Whether that many words of the sizes buffer begin at the offset.
bool rf_are_size_words(const rf_manifest *manifest, uint64_t offset, uint64_t count);
// The dimension with that offset, or NULL.
const rf_placed_dimension *rf_dimension_at(const rf_manifest *manifest, uint64_t offset);

static inline bool rf_is_texel(rf_view view) {
    return view >= RF_R32F;
}

static inline uint64_t rf_element_bytes(rf_view view) {
    return view == RF_RGBA32F || view == RF_RGBA32I ? 16 : 4;
}

// How many bindings of each sort a dispatch has.
typedef struct {
    uint32_t storage, texel, address, uniform;
} rf_binding_counts;

rf_binding_counts rf_count_bindings(const rf_dispatch *dispatch);
