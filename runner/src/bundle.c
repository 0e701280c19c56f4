#include "bundle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sha256.h"
#include "spirv.h"

enum { FORMAT = 2, CHUNK_BYTES = 256 << 10 };
static const char INDEX[] = "bundle.json";

// Turns a cause of damage into a whole message.
static bool refuse(const rf_bundle *bundle, rf_error *error) {
    if (error->kind != RF_ERROR_BUNDLE)
        return false;
    const rf_error cause = *error;
    return rf_fail(error, RF_ERROR_BUNDLE,
                   "'%.400s' is not a Ridgefuse bundle, or is cut short or altered (%.400s).\n"
                   "Copy it again, or make it anew: ridgefuse compile MODEL.onnx -o MODEL.rfz",
                   bundle->path, cause.message);
}

static const char **checksum_of(const rf_bundle *bundle, const rf_entry *entry) {
    return &bundle->checksums[entry - bundle->archive.entries];
}

static const rf_entry *numbered(const rf_bundle *bundle, const char *folder, size_t number,
                                const char *suffix, rf_error *error) {
    char name[64];
    if (bundle->plan) {
        size_t place = number;
        for (size_t i = 0; *folder == 'w' && i < number; i++)
            place -= bundle->manifest.buffers[i].role != RF_CONSTANT;
        rf_json json = {.error = error};
        number = rf_json_count(&json, cJSON_GetArrayItem(rf_member(bundle->plan, folder), (int)place), NULL);
    }
    snprintf(name, sizeof name, "%s/%zu.%s", folder, number, suffix);
    return rf_archive_find(&bundle->archive, name, error);
}

// Reads an entry into the sink, if there is one, and checks it. Only the index has no checksum.
static bool stream(rf_bundle *bundle, const rf_entry *entry, rf_sink *sink, void *state, rf_error *error) {
    rf_sha256 hash = rf_sha256_start();
    for (uint64_t done = 0; done < entry->bytes; done += CHUNK_BYTES) {
        size_t bytes = (size_t)rf_min(CHUNK_BYTES, entry->bytes - done);
        RF_TRY(rf_archive_read(&bundle->archive, entry->offset + done, bundle->chunk, bytes, error));
        rf_sha256_add(&hash, bundle->chunk, bytes);
        RF_TRY(!sink || sink(state, bundle->chunk, bytes, error));
    }
    char actual[RF_SHA256_DIGITS + 1];
    rf_sha256_finish(&hash, actual);
    const char *expected = *checksum_of(bundle, entry);
    if (expected && strcmp(actual, expected))
        return rf_fail(error, RF_ERROR_BUNDLE, "the checksum of %.100s is wrong", entry->name);
    return true;
}

static bool append(void *state, const uint8_t *data, size_t bytes, rf_error *error) {
    (void)error;
    uint8_t **end = state;
    memcpy(*end, data, bytes);
    *end += bytes;
    return true;
}

// An entry's bytes, followed by a zero.
static void *read_whole(rf_bundle *bundle, const rf_entry *entry, rf_pool *pool, rf_error *error) {
    uint8_t *data = rf_allocate(pool, entry->bytes + 1, 1, error), *end = data;
    return data && stream(bundle, entry, append, &end, error) ? data : NULL;
}

static cJSON *read_json(rf_bundle *bundle, const char *name, rf_error *error) {
    rf_pool temporary = {0};
    const rf_entry *entry = rf_archive_find(&bundle->archive, name, error);
    const char *text = entry ? read_whole(bundle, entry, &temporary, error) : NULL;
    cJSON *root = text ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    if (text && !root)
        rf_fail(error, RF_ERROR_BUNDLE, "%s is not JSON", name);
    rf_pool_free(&temporary);
    return root;
}

// Reads the part of the index that no later format may change.
static bool read_header(rf_bundle *bundle, uint64_t *format, const char **version, rf_error *error) {
    RF_TRY(rf_archive_list(&bundle->archive, &bundle->pool, error));
    RF_TRY(RF_NEW(&bundle->pool, bundle->checksums, bundle->archive.count, error));
    RF_TRY(RF_NEW(&bundle->pool, bundle->chunk, CHUNK_BYTES, error));
    RF_TRY(bundle->index_json = read_json(bundle, INDEX, error));
    rf_json json = {.error = error};
    *format = rf_json_count(&json, bundle->index_json, "format");
    *version = rf_json_text(&json, bundle->index_json, "version");
    return !json.failed;
}

static bool read_checksums(rf_bundle *bundle, rf_error *error) {
    const cJSON *sums = rf_member(bundle->index_json, "sha256"), *sum;
    size_t count = 0;
    cJSON_ArrayForEach (sum, sums) {
        if (!sum->string || !cJSON_IsString(sum) || !strcmp(sum->string, INDEX))
            return rf_fail(error, RF_ERROR_BUNDLE, "its index has something other than checksums");
        const rf_entry *entry = rf_archive_find(&bundle->archive, sum->string, error);
        RF_TRY(entry);
        count += !*checksum_of(bundle, entry);
        *checksum_of(bundle, entry) = sum->valuestring;
    }
    return count + 1 == bundle->archive.count ||
           rf_fail(error, RF_ERROR_BUNDLE, "its entries are not those of its index");
}

// Reads the shaders, and checks the entries that will never be read. Weights are only measured for now.
static bool read_entries(rf_bundle *bundle, rf_error *error) {
    const rf_archive *archive = &bundle->archive;
    rf_manifest *manifest = &bundle->manifest;
    bool *used;
    RF_TRY(RF_NEW(&bundle->pool, used, archive->count, error));
    for (size_t i = 0; i < manifest->shader_count; i++) {
        const rf_entry *entry = numbered(bundle, "shaders", i, "spv", error);
        RF_TRY(entry && (manifest->shaders[i].code = read_whole(bundle, entry, &bundle->pool, error)));
        manifest->shaders[i].code_bytes = (size_t)entry->bytes;
        RF_TRY(rf_spirv_check(&manifest->shaders[i], error));
        used[entry - archive->entries] = true;
    }
    for (size_t i = 0; i < manifest->buffer_count; i++) {
        if (manifest->buffers[i].role != RF_CONSTANT)
            continue;
        const rf_entry *entry = numbered(bundle, "weights", i, "bin", error);
        RF_TRY(entry);
        if (entry->bytes > manifest->buffers[i].bytes)
            return rf_fail(error, RF_ERROR_BUNDLE, "%s is larger than its buffer", entry->name);
        used[entry - archive->entries] = true;
    }
    for (size_t i = 0; i < archive->count; i++)
        RF_TRY(used[i] || stream(bundle, &archive->entries[i], NULL, NULL, error));
    return true;
}

static bool read_target(rf_bundle *bundle, rf_error *error) {
    const char *TARGET = bundle->plan ? "targets/0.json" : "target.json";
    rf_error absent; // from a bundle of calibration kernels
    if (!rf_archive_find(&bundle->archive, TARGET, &absent))
        return true;
    cJSON *target = read_json(bundle, TARGET, error);
    RF_TRY(target);
    const cJSON *features = rf_member(rf_member(target, "device"), "features");
    bundle->staging = !cJSON_IsTrue(rf_member(features, "unified_memory"));
    cJSON_Delete(target);
    return true;
}

static bool list_contents(rf_bundle *bundle, const char *MANIFEST, rf_error *error) {
    const rf_manifest *manifest = &bundle->manifest;
    const char **names;
    RF_TRY(RF_NEW(&bundle->pool, names, manifest->dispatch_count, error));
    for (size_t i = 0; i < manifest->dispatch_count; i++)
        names[i] = manifest->dispatches[i].name;
    bundle->contents = (rf_contents){
        .input_count = manifest->inputs.count,
        .inputs = manifest->inputs.tensors,
        .output_count = manifest->outputs.count,
        .outputs = manifest->outputs.tensors,
        .dispatch_count = manifest->dispatch_count,
        .dispatch_names = names,
        .manifest_sha256 = *checksum_of(bundle, rf_archive_find(&bundle->archive, MANIFEST, error)),
    };
    return true;
}

static bool read_contents(rf_bundle *bundle, uint64_t format, rf_error *error) {
    RF_TRY(read_checksums(bundle, error));
    const char *MANIFEST = format > 1 ? "plans/0/manifest.json" : "manifest.json";
    if (format > 1) {
        RF_TRY(bundle->contents_json = read_json(bundle, "contents.json", error));
        bundle->plan = cJSON_GetArrayItem(rf_member(bundle->contents_json, "plans"), 0);
    }
    RF_TRY(bundle->manifest_json = read_json(bundle, MANIFEST, error));
    RF_TRY(rf_manifest_read(&bundle->manifest, bundle->manifest_json, &bundle->pool, error));
    return read_entries(bundle, error) && read_target(bundle, error) && list_contents(bundle, MANIFEST, error);
}

static bool open_bundle(rf_bundle *bundle, const char *path, rf_error *error) {
    RF_TRY(RF_NEW(&bundle->pool, bundle->path, strlen(path) + 1, error));
    strcpy(bundle->path, path);
    if (!(bundle->archive.file = fopen(path, "rb")))
        return rf_fail(error, RF_ERROR_BUNDLE, "'%.400s' cannot be read: %s", path, strerror(errno));

    uint64_t format = 0;
    const char *version = "";
    if (!read_header(bundle, &format, &version, error))
        return refuse(bundle, error);
    if (!format || format > FORMAT)
        return rf_fail(error, RF_ERROR_BUNDLE,
                       "'%.400s' has format %" PRIu64
                       ", from Ridgefuse %.40s, and this runner reads format %d. %s.",
                       path, format, version, FORMAT,
                       format > FORMAT ? "Upgrade the runner" : "Compile the model again");
    return read_contents(bundle, format, error) || refuse(bundle, error);
}

rf_bundle *rf_bundle_open(const char *path, rf_error *error) {
    rf_bundle *bundle = calloc(1, sizeof *bundle);
    if (bundle ? open_bundle(bundle, path, error) : rf_out_of_memory(error))
        return bundle;
    rf_bundle_close(bundle);
    return NULL;
}

const rf_contents *rf_bundle_contents(const rf_bundle *bundle) {
    return &bundle->contents;
}

bool rf_bundle_read_constant(rf_bundle *bundle, size_t buffer, rf_sink *sink, void *state, rf_error *error) {
    const rf_entry *entry = numbered(bundle, "weights", buffer, "bin", error);
    if (!entry || !stream(bundle, entry, sink, state, error))
        return refuse(bundle, error);
    uint64_t whole_bytes = bundle->manifest.buffers[buffer].bytes;
    for (uint64_t done = entry->bytes; done < whole_bytes; done += CHUNK_BYTES) {
        size_t bytes = (size_t)rf_min(CHUNK_BYTES, whole_bytes - done);
        memset(bundle->chunk, 0, bytes);
        RF_TRY(sink(state, bundle->chunk, bytes, error));
    }
    return true;
}

void rf_bundle_close(rf_bundle *bundle) {
    if (!bundle)
        return;
    if (bundle->archive.file)
        fclose(bundle->archive.file);
    cJSON_Delete(bundle->index_json);
    cJSON_Delete(bundle->contents_json);
    cJSON_Delete(bundle->manifest_json);
    rf_pool_free(&bundle->pool);
    free(bundle);
}
