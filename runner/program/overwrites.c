// Refuses, before any work is done, outputs that would destroy a file.
#include <cjson/cJSON.h>
#include <string.h>
#include <sys/stat.h>
#ifdef _WIN32
#include <windows.h>
#endif

#include "program.h"

// Far above the timings of any model; a larger file is some other file.
static const uint64_t MOST_JSON_BYTES = UINT64_C(1) << 30;
static const char *const KIND_NAMES[] = {[ARRAY] = "a .npy file",
                                         [TIMINGS] = "a file of timings",
                                         [DESCRIPTION] = "a device's description",
                                         [CACHE] = "a pipeline cache"};

// What tells an existing file or folder from every other, whatever the links and spellings that lead to it.
static bool identify(const char *path, uint64_t identity[2]) {
#ifdef _WIN32
    BY_HANDLE_FILE_INFORMATION facts = {0};
    HANDLE handle = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                                OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    RF_TRY(handle != INVALID_HANDLE_VALUE);
    bool known = GetFileInformationByHandle(handle, &facts);
    CloseHandle(handle);
    identity[0] = facts.dwVolumeSerialNumber;
    identity[1] = (uint64_t)facts.nFileIndexHigh << 32 | facts.nFileIndexLow;
    return known;
#else
    struct stat status;
    RF_TRY(!stat(path, &status));
    identity[0] = (uint64_t)status.st_dev;
    identity[1] = (uint64_t)status.st_ino;
    return true;
#endif
}

static bool same_file(const char *a, const char *b) {
    uint64_t first[2], second[2];
    return identify(a, first) && identify(b, second) && !memcmp(first, second, sizeof first);
}

static bool is_json_of(const char *path, uint64_t bytes, file_kind kind) {
    rf_pool temporary = {0};
    size_t read = 0;
    const char *text = bytes <= MOST_JSON_BYTES ? read_file(path, &read, &temporary) : NULL;
    cJSON *root = text ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    // A Target has a format and a device too, but much else besides.
    bool is_ours =
        cJSON_HasObjectItem(root, "format") && cJSON_HasObjectItem(root, "device") &&
        (kind == TIMINGS ? cJSON_HasObjectItem(root, "manifest_sha256") : cJSON_GetArraySize(root) == 2);
    cJSON_Delete(root);
    rf_pool_free(&temporary);
    return is_ours;
}

static bool starts_with(const char *path, const char *magic) {
    FILE *file = fopen(path, "rb");
    RF_TRY(file);
    while (*magic && fgetc(file) == (unsigned char)*magic)
        magic++;
    fclose(file);
    return !*magic;
}

static bool is_of_kind(const char *path, uint64_t bytes, file_kind kind) {
    return kind == ARRAY   ? starts_with(path, "\x93NUMPY")
           : kind == CACHE ? starts_with(path, "Ridgefuse cache")
                           : is_json_of(path, bytes, kind);
}

bool check_output(const char *path, file_kind kind, const char *const *read, size_t read_count, rf_pool *pool,
                  rf_error *error) {
    for (size_t i = 0; i < read_count; i++)
        if (read[i] && same_file(path, read[i]))
            return rf_fail(error, RF_ERROR_INPUT,
                           "writing '%.400s' would replace '%.400s', which this command reads. "
                           "Give the output another path.",
                           path, read[i]);
    RF_TRY(check_writable(path, pool, error));
    struct stat status;
    if (stat(path, &status) || !status.st_size || is_of_kind(path, (uint64_t)status.st_size, kind))
        return true;
    return rf_fail(error, RF_ERROR_INPUT,
                   "'%.400s' exists and is not %s, so it is not replaced. Give another path, or remove it.",
                   path, KIND_NAMES[kind]);
}

bool check_apart(const char *option, const char *path, const char *output, rf_pool *pool, rf_error *error) {
    if (!path || !output)
        return true;
    // Neither need exist yet. If they are one place, the first one's temporary file shows under both names.
    new_file file;
    RF_TRY(start_file(&file, path, pool, error));
    fclose(file.file);
    size_t bytes = strlen(output) + strlen(file.temporary) + 1;
    char *twin = rf_allocate(pool, bytes, 1, error);
    if (twin)
        snprintf(twin, bytes, "%s%s", output, file.temporary + strlen(path));
    bool same = twin && same_file(file.temporary, twin);
    remove(file.temporary);
    if (same)
        return rf_fail(error, RF_ERROR_INPUT, "'%.400s' is where an output goes. Give %s another path.", path,
                       option);
    return twin != NULL;
}
