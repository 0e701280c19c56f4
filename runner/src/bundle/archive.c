#include "bundle/archive.h"

#include <stdlib.h>
#include <zip.h>

enum { CHUNK_BYTES = 256 << 10 };

static bool damaged(rf_error *error, const char *cause) {
    return rf_fail(error, RF_ERROR_BUNDLE, "%s", cause);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const rf_entry *)a)->name, ((const rf_entry *)b)->name);
}

static bool list_entries(rf_archive *archive, uint64_t room_bytes, rf_pool *pool, rf_error *error) {
    const uint64_t count = (uint64_t)zip_get_num_entries(archive->zip, 0);
    RF_TRY(RF_NEW(pool, archive->entries, count, error) && RF_NEW(pool, archive->chunk, CHUNK_BYTES, error));
    for (uint64_t i = 0; i < count; i++) {
        zip_stat_t facts;
        if (zip_stat_index(archive->zip, i, ZIP_FL_ENC_RAW, &facts))
            return damaged(error, zip_strerror(archive->zip));
        if (facts.comp_method != ZIP_CM_STORE || facts.encryption_method != ZIP_EM_NONE ||
            facts.comp_size != facts.size)
            return damaged(error, "it has compressed or encrypted entries");
        // So the file's size bounds the time and memory that it takes.
        if (facts.size > room_bytes)
            return damaged(error, "its entries do not fit in it");
        room_bytes -= facts.size;
        archive->entries[archive->count++] = (rf_entry){facts.name, i, facts.size};
    }
    qsort(archive->entries, archive->count, sizeof(rf_entry), by_name);
    for (size_t i = 1; i < archive->count; i++)
        if (!by_name(&archive->entries[i - 1], &archive->entries[i]))
            return damaged(error, "two entries have one name");
    return true;
}

// Without a source, `cause` says why there is none.
static bool open_source(rf_archive *archive, zip_source_t *source, zip_error_t *cause, rf_pool *pool,
                        rf_error *error) {
    zip_stat_t whole = {0};
    if (source && !zip_source_stat(source, &whole) &&
        (archive->zip = zip_open_from_source(source, ZIP_RDONLY, cause)))
        return list_entries(archive, whole.size, pool, error);
    damaged(error, zip_error_strerror(cause));
    zip_error_fini(cause);
    zip_source_free(source);
    return false;
}

bool rf_archive_open_file(rf_archive *archive, FILE *file, rf_pool *pool, rf_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_filep_create(file, 0, -1, &cause);
    if (!source)
        fclose(file);
    return open_source(archive, source, &cause, pool, error);
}

bool rf_archive_open_memory(rf_archive *archive, const void *data, size_t bytes, rf_pool *pool,
                            rf_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    return open_source(archive, zip_source_buffer_create(data, bytes, 0, &cause), &cause, pool, error);
}

void rf_archive_close(rf_archive *archive) {
    zip_discard(archive->zip);
}

const rf_entry *rf_archive_find(const rf_archive *archive, const char *name, rf_error *error) {
    const rf_entry wanted = {.name = name};
    const rf_entry *entry = bsearch(&wanted, archive->entries, archive->count, sizeof wanted, by_name);
    if (!entry)
        rf_fail(error, RF_ERROR_BUNDLE, "it has no entry %.100s", name);
    return entry;
}

bool rf_archive_read(const rf_archive *archive, const rf_entry *entry, rf_sink *sink, void *state,
                     rf_error *error) {
    zip_file_t *file = zip_fopen_index(archive->zip, entry->number, 0);
    if (!file)
        return damaged(error, zip_strerror(archive->zip));
    bool read = true;
    for (uint64_t done = 0; read && done < entry->bytes; done += CHUNK_BYTES) {
        const size_t bytes = (size_t)rf_min(CHUNK_BYTES, entry->bytes - done);
        read = zip_fread(file, archive->chunk, bytes) == (zip_int64_t)bytes
                   ? sink(state, archive->chunk, bytes, error)
                   : rf_fail(error, RF_ERROR_BUNDLE, "%.100s cannot be read whole", entry->name);
    }
    zip_fclose(file);
    return read;
}
