// A zip archive of uncompressed entries, in a file or in memory. libzip reads it.
#pragma once

#include "base/base.h"

typedef struct {
    const char *name;
    uint64_t number; // in the zip's directory
    uint64_t bytes;
} rf_entry;

typedef struct {
    struct zip *zip;
    uint8_t *chunk; // entries are read through it
    size_t count;
    rf_entry *entries; // sorted by name, and no two have the same
} rf_archive;

// Takes the next piece of something that is being read.
typedef bool rf_sink(void *state, const uint8_t *data, size_t bytes, rf_error *error);

// The file is the archive's to close, whatever happens.
bool rf_archive_open_file(rf_archive *archive, FILE *file, rf_pool *pool, rf_error *error);
bool rf_archive_open_memory(rf_archive *archive, const void *data, size_t bytes, rf_pool *pool,
                            rf_error *error);
void rf_archive_close(rf_archive *archive);
const rf_entry *rf_archive_find(const rf_archive *archive, const char *name, rf_error *error);
// Gives the sink exactly the entry's number of bytes, or fails.
bool rf_archive_read(const rf_archive *archive, const rf_entry *entry, rf_sink *sink, void *state,
                     rf_error *error);
