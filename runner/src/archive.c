// The records' layouts are those of PKWARE's zip specification.
#include "archive.h"

#include <stdlib.h>
#include <string.h>

#ifdef _MSC_VER
#define fseeko _fseeki64
#define ftello _ftelli64
#endif

enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, LISTING_BYTES = 46, HEADER_BYTES = 30 };
enum { LONGEST_TEXT = 0xFFFF, ZIP64_FIELD = 1, ENCRYPTED = 1 };

typedef struct {
    uint64_t count, bytes, offset;
} directory;

static uint64_t number(const uint8_t *data, int bytes) {
    uint64_t value = 0;
    while (bytes--)
        value = value << 8 | data[bytes];
    return value;
}

static bool damaged(rf_error *error, const char *cause) {
    return rf_fail(error, RF_ERROR_BUNDLE, "%s", cause);
}

bool rf_archive_read(const rf_archive *archive, uint64_t offset, void *data, size_t bytes, rf_error *error) {
    if (!rf_inside(offset, bytes, archive->bytes))
        return damaged(error, "it points past its own end");
    if (fseeko(archive->file, (int64_t)offset, SEEK_SET) || fread(data, 1, bytes, archive->file) != bytes)
        return damaged(error, "a part of it cannot be read");
    return true;
}

static bool read_record(const rf_archive *archive, uint64_t offset, const char *signature, uint8_t *record,
                        size_t bytes, rf_error *error) {
    RF_TRY(rf_archive_read(archive, offset, record, bytes, error));
    return !memcmp(record, signature, 4) || damaged(error, "a zip record is not where it should be");
}

static bool find_directory(const rf_archive *archive, uint8_t *tail, directory *found, rf_error *error) {
    size_t bytes = (size_t)rf_min(archive->bytes, LOCATOR_BYTES + END_BYTES + LONGEST_TEXT);
    RF_TRY(rf_archive_read(archive, archive->bytes - bytes, tail, bytes, error));
    // Only the archive's comment follows the end record.
    for (size_t comment = 0; END_BYTES + comment <= bytes; comment++) {
        const uint8_t *end = tail + (bytes - comment - END_BYTES);
        if (memcmp(end, "PK\5\6", 4) || number(end + 20, 2) != comment)
            continue;
        *found = (directory){number(end + 10, 2), number(end + 12, 4), number(end + 16, 4)};
        if (end - tail >= LOCATOR_BYTES && !memcmp(end - LOCATOR_BYTES, "PK\6\7", 4)) {
            uint8_t end64[END64_BYTES];
            RF_TRY(read_record(archive, number(end - LOCATOR_BYTES + 8, 8), "PK\6\6", end64, sizeof end64,
                               error));
            *found = (directory){number(end64 + 32, 8), number(end64 + 40, 8), number(end64 + 48, 8)};
        }
        return true;
    }
    return damaged(error, "it does not end as a zip archive does");
}

// Each of the values that is too large for 32 bits is given, in order, in an extra field.
static bool widen(uint64_t values[3], const uint8_t *extra, size_t extra_bytes, rf_error *error) {
    while (extra_bytes >= 4) {
        size_t bytes = 4 + (size_t)number(extra + 2, 2), used = 4;
        if (bytes > extra_bytes)
            return damaged(error, "a zip field is longer than its record");
        for (int i = 0; i < 3 && number(extra, 2) == ZIP64_FIELD; i++) {
            if (values[i] != UINT32_MAX)
                continue;
            if (used + 8 > bytes)
                return damaged(error, "a zip field is too short");
            values[i] = number(extra + used, 8);
            used += 8;
        }
        extra += bytes;
        extra_bytes -= bytes;
    }
    return true;
}

// Reads the directory's listing at `*at`, and moves on to the next.
static bool list_entry(const rf_archive *archive, uint64_t *at, rf_entry *entry, rf_pool *pool,
                       rf_error *error) {
    uint8_t listing[LISTING_BYTES], header[HEADER_BYTES];
    RF_TRY(read_record(archive, *at, "PK\1\2", listing, sizeof listing, error));
    size_t name_bytes = (size_t)number(listing + 28, 2), extra_bytes = (size_t)number(listing + 30, 2);
    char *name;
    RF_TRY(RF_NEW(pool, name, name_bytes + extra_bytes + 1, error));
    RF_TRY(rf_archive_read(archive, *at + sizeof listing, name, name_bytes + extra_bytes, error));
    *at += sizeof listing + name_bytes + extra_bytes + number(listing + 32, 2);

    uint64_t values[3] = {number(listing + 24, 4), number(listing + 20, 4), number(listing + 42, 4)};
    RF_TRY(widen(values, (const uint8_t *)name + name_bytes, extra_bytes, error));
    name[name_bytes] = '\0';
    uint64_t bytes = values[0], stored_bytes = values[1], header_offset = values[2];
    if (number(listing + 10, 2) || number(listing + 8, 2) & ENCRYPTED || stored_bytes != bytes)
        return damaged(error, "it has compressed or encrypted entries");

    RF_TRY(read_record(archive, header_offset, "PK\3\4", header, sizeof header, error));
    uint64_t offset = header_offset + sizeof header + number(header + 26, 2) + number(header + 28, 2);
    *entry = (rf_entry){name, offset, bytes};
    return rf_inside(offset, bytes, archive->bytes) || damaged(error, "an entry goes past its end");
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const rf_entry *)a)->name, ((const rf_entry *)b)->name);
}

bool rf_archive_list(rf_archive *archive, rf_pool *pool, rf_error *error) {
    int64_t end = fseeko(archive->file, 0, SEEK_END) ? -1 : ftello(archive->file);
    if (end < 0)
        return damaged(error, "its size cannot be found");
    archive->bytes = (uint64_t)end;

    uint8_t *tail;
    directory found = {0};
    RF_TRY(RF_NEW(pool, tail, LOCATOR_BYTES + END_BYTES + LONGEST_TEXT, error));
    RF_TRY(find_directory(archive, tail, &found, error));
    if (!rf_inside(found.offset, found.bytes, archive->bytes) || found.count > found.bytes / LISTING_BYTES)
        return damaged(error, "its zip directory does not fit in it");

    RF_TRY(RF_NEW(pool, archive->entries, found.count, error));
    uint64_t at = found.offset, room_bytes = archive->bytes;
    for (; archive->count < found.count; archive->count++) {
        rf_entry *entry = &archive->entries[archive->count];
        RF_TRY(list_entry(archive, &at, entry, pool, error));
        if (entry->bytes > room_bytes) // so the file's size bounds the time and memory that it takes
            return damaged(error, "its entries overlap");
        room_bytes -= entry->bytes;
    }
    if (at != found.offset + found.bytes)
        return damaged(error, "its zip directory has the wrong size");

    qsort(archive->entries, archive->count, sizeof(rf_entry), by_name);
    for (size_t i = 1; i < archive->count; i++)
        if (!by_name(&archive->entries[i - 1], &archive->entries[i]))
            return damaged(error, "two entries have one name");
    return true;
}

const rf_entry *rf_archive_find(const rf_archive *archive, const char *name, rf_error *error) {
    const rf_entry wanted = {.name = name};
    const rf_entry *entry = bsearch(&wanted, archive->entries, archive->count, sizeof wanted, by_name);
    if (!entry)
        rf_fail(error, RF_ERROR_BUNDLE, "it has no entry %.100s", name);
    return entry;
}
