#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#ifdef _WIN32
#include <direct.h>
#include <io.h>
#include <windows.h>
#else
#include <unistd.h>
#define O_BINARY 0
#endif

#include "program.h"

enum { LONGEST_NAME = 100, SUFFIX_BYTES = 32, TEMPORARY_NAMES = 1000 };

static bool cannot_write(const char *path, rf_error *error) {
    return rf_fail(error, RF_ERROR_INPUT, "'%.400s' cannot be written: %s", path, strerror(errno));
}

static bool is_other_than(const char *path, unsigned type) {
    struct stat status;
    return !stat(path, &status) && (status.st_mode & S_IFMT) != type;
}

bool start_file(new_file *file, const char *path, rf_pool *pool, rf_error *error) {
    *file = (new_file){.path = path};
    if (is_other_than(path, S_IFREG)) // a device or a pipe must not be replaced
        return rf_fail(error, RF_ERROR_INPUT, "'%.400s' cannot be written: it is not a regular file", path);
    size_t bytes = strlen(path) + SUFFIX_BYTES;
    RF_TRY(RF_NEW(pool, file->temporary, bytes, error));
    int descriptor = -1;
    errno = EEXIST;
    for (int i = 0; i < TEMPORARY_NAMES && descriptor < 0 && errno == EEXIST; i++) {
        snprintf(file->temporary, bytes, "%s.%d.part", path, i);
        descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_BINARY, 0666);
    }
    if (descriptor >= 0 && (file->file = fdopen(descriptor, "wb")))
        return true;
    cannot_write(path, error);
    if (descriptor >= 0) {
        close(descriptor);
        remove(file->temporary);
    }
    return false;
}

static bool replace(const char *from, const char *to) {
#ifdef _WIN32
    errno = EACCES;
    return MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING);
#else
    return !rename(from, to);
#endif
}

bool finish_file(new_file *file, rf_error *error) {
    bool whole = !ferror(file->file);
    if (!fclose(file->file) && whole && replace(file->temporary, file->path))
        return true;
    cannot_write(file->path, error);
    remove(file->temporary);
    return false;
}

bool check_writable(const char *path, rf_pool *pool, rf_error *error) {
    new_file file;
    RF_TRY(start_file(&file, path, pool, error));
    fclose(file.file);
    remove(file.temporary);
    return true;
}

bool make_folder(const char *path, rf_error *error) {
    if (is_other_than(path, S_IFDIR))
        return rf_fail(error, RF_ERROR_INPUT, "'%.400s' is not a folder", path);
#ifdef _WIN32
    return !_mkdir(path) || errno == EEXIST || cannot_write(path, error);
#else
    return !mkdir(path, 0777) || errno == EEXIST || cannot_write(path, error);
#endif
}

char *read_file(const char *path, size_t *bytes, rf_pool *pool) {
    struct stat status;
    FILE *file = stat(path, &status) ? NULL : fopen(path, "rb");
    if (!file)
        return NULL;
    rf_error ignored;
    char *data = rf_allocate(pool, (uint64_t)status.st_size + 1, 1, &ignored);
    *bytes = data ? fread(data, 1, (size_t)status.st_size, file) : 0;
    fclose(file);
    return data;
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool same_in_any_case(const char *a, const char *b, size_t most) {
    for (size_t i = 0; i < most && (a[i] || b[i]); i++)
        if (tolower((unsigned char)a[i]) != tolower((unsigned char)b[i]))
            return false;
    return true;
}

// Windows takes these for devices, whatever follows a dot.
static bool is_reserved(const char *name) {
    static const char *const devices[] = {"con", "prn", "aux", "nul", "com", "lpt"};
    size_t stem = strcspn(name, ".");
    for (size_t i = 0; i < RF_COUNT(devices); i++)
        if (same_in_any_case(name, devices[i], 3) &&
            (stem == 3 || (stem == 4 && isdigit((unsigned char)name[3]))))
            return true;
    return false;
}

// Whether an output's name is a file's name of its own on every system.
static bool is_plain(const rf_contents *contents, size_t index) {
    const char *name = contents->outputs[index].name;
    bool plain = is_word_character(name[0]) && strlen(name) <= LONGEST_NAME && !is_reserved(name);
    for (const char *c = name; *c; c++)
        plain &= is_word_character(*c) || *c == '.' || *c == '-';
    for (size_t i = 0; i < index; i++)
        plain &= !same_in_any_case(name, contents->outputs[i].name, SIZE_MAX);
    return plain;
}

char *output_path(const char *folder, const rf_contents *contents, size_t index, rf_pool *pool,
                  rf_error *error) {
    char name[LONGEST_NAME + 1], number[SUFFIX_BYTES] = "", *path;
    snprintf(name, sizeof name, "%s", contents->outputs[index].name);
    if (!is_plain(contents, index)) {
        for (char *c = name; *c; c++)
            *c = is_word_character(*c) ? *c : '_';
        snprintf(number, sizeof number, "@%zu", index); // no plain name has that sign
    }
    size_t bytes = strlen(folder) + sizeof name + sizeof number + sizeof "/.npy";
    if (RF_NEW(pool, path, bytes, error))
        snprintf(path, bytes, "%s/%s%s.npy", folder, name, number);
    return path;
}

void print_text(FILE *stream, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool wide_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] <= 0x9F; // U+0080 to U+009F in UTF-8
        fputc(wide_control || (iscntrl(*c) && *c != '\n') ? '?' : *c, stream);
        c += wide_control;
    }
}
