// An open bundle. Its weights stay where they are until a model is loaded.
#pragma once

#include "bundle/manifest.h"

// What is known of the device that a plan was made for.
typedef struct {
    const rf_entry *entry; // plans with the same one are loaded together
    const char *name, *device, *kind;
    uint64_t subgroup_size;
} rf_target;

typedef struct {
    rf_manifest manifest;
    rf_target target;
    bool staging; // it was planned for a device whose memory the host cannot use
    const char *manifest_sha256;
    const rf_plan *shown; // to the application
} rf_stored_plan;

// What has been learnt of an entry.
typedef struct {
    const char *checksum;
    bool needed;       // it is checked when it is read
    const void *whole; // its bytes, if they are kept
    cJSON *json;
} rf_entry_state;

struct rf_bundle {
    rf_pool pool;
    char what[420]; // how errors name it
    rf_archive archive;
    rf_entry_state *states; // for each entry
    uint64_t format;
    size_t plan_count;
    rf_stored_plan *plans;
    rf_contents contents;
};

// entries.c

// Turns a cause of damage into a whole message, and returns false.
bool rf_refuse_bundle(const rf_bundle *bundle, rf_error *error);

// Gives the sink exactly as many bytes as the constant buffer has. The checksum is checked at the end.
bool rf_bundle_read_constant(rf_bundle *bundle, const rf_buffer *buffer, rf_sink *sink, void *state,
                             rf_error *error);

rf_entry_state *rf_bundle_state(const rf_bundle *bundle, const rf_entry *entry);
bool rf_bundle_check(rf_bundle *bundle, const rf_entry *entry, rf_error *error);
// These check an entry, and keep what they give for as long as the bundle is open.
const void *rf_bundle_bytes(rf_bundle *bundle, const rf_entry *entry, rf_error *error);
const cJSON *rf_bundle_json(rf_bundle *bundle, const rf_entry *entry, rf_error *error);

// plans.c

// Reads the plans and the metadata.
bool rf_read_plans(rf_bundle *bundle, rf_error *error);

// contents.c

// Fills in the tensors and dimensions that the plans have between them.
bool rf_list_tensors(rf_contents *contents, const rf_stored_plan *plans, size_t count, rf_pool *pool,
                     rf_error *error);
// Fills in the plans likewise.
bool rf_list_plans(rf_contents *contents, rf_stored_plan *plans, size_t count, rf_pool *pool,
                   rf_error *error);
// The place of the output that appends to an input of a plan, or RF_NONE.
uint64_t rf_appending_output(const rf_manifest *manifest, size_t input);
