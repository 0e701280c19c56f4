// A zip archive of uncompressed entries, with or without the 64-bit extensions.
#pragma once

#include "base.h"

typedef struct {
    const char *name;
    uint64_t offset; // of its data, which lies inside the file
    uint64_t bytes;
} rf_entry;

typedef struct {
    FILE *file;
    uint64_t bytes;
    size_t count;
    rf_entry *entries; // sorted by name, and no two have the same
} rf_archive;

// Lists the entries of `archive->file`.
bool rf_archive_list(rf_archive *archive, rf_pool *pool, rf_error *error);
const rf_entry *rf_archive_find(const rf_archive *archive, const char *name, rf_error *error);
bool rf_archive_read(const rf_archive *archive, uint64_t offset, void *data, size_t bytes, rf_error *error);
