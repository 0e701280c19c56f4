// An open bundle. Its weights stay in the file until a model is loaded.
#pragma once

#include "archive.h"
#include "manifest.h"

struct rf_bundle {
    rf_pool pool;
    char *path;
    rf_archive archive;
    const char **checksums; // for each entry
    uint8_t *chunk;         // entries are read through it
    cJSON *index_json, *manifest_json, *contents_json;
    const cJSON *plan;
    rf_manifest manifest;
    bool staging; // it was planned for a device whose memory the host cannot use
    rf_contents contents;
};

// Takes the next piece of something that is being read.
typedef bool rf_sink(void *state, const uint8_t *data, size_t bytes, rf_error *error);

// Gives the sink exactly as many bytes as the constant buffer has. The checksum is checked at the end.
bool rf_bundle_read_constant(rf_bundle *bundle, size_t buffer, rf_sink *sink, void *state, rf_error *error);
