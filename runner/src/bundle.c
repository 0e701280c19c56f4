// Opens a bundle.
#include <errno.h>
#include <stdlib.h>

#include "bundle/bundle.h"

enum { FORMAT = 2 };
static const char INDEX[] = "bundle.json";

// Reads the part of the index that no later format may change.
static bool read_header(rf_bundle *bundle, const cJSON **index, const char **version, rf_error *error) {
    RF_TRY(RF_NEW(&bundle->pool, bundle->states, bundle->archive.count, error));
    const rf_entry *entry = rf_archive_find(&bundle->archive, INDEX, error);
    RF_TRY(entry && (*index = rf_bundle_json(bundle, entry, error)));
    rf_json json = {.error = error};
    bundle->format = rf_json_count(&json, *index, "format");
    *version = rf_json_text(&json, *index, "version");
    return !json.failed;
}

static bool read_checksums(rf_bundle *bundle, const cJSON *index, rf_error *error) {
    const cJSON *sums = rf_member(index, "sha256"), *sum;
    size_t count = 0;
    cJSON_ArrayForEach (sum, sums) {
        if (!sum->string || !cJSON_IsString(sum) || rf_same(sum->string, INDEX))
            return rf_fail(error, RF_ERROR_BUNDLE, "its index has something other than checksums");
        const rf_entry *entry = rf_archive_find(&bundle->archive, sum->string, error);
        RF_TRY(entry);
        count += !rf_bundle_state(bundle, entry)->checksum;
        rf_bundle_state(bundle, entry)->checksum = sum->valuestring;
    }
    return count + 1 == bundle->archive.count ||
           rf_fail(error, RF_ERROR_BUNDLE, "its entries are not those of its index");
}

static bool read_contents(rf_bundle *bundle, const cJSON *index, rf_error *error) {
    RF_TRY(read_checksums(bundle, index, error) && rf_read_plans(bundle, error));
    for (size_t i = 0; i < bundle->archive.count; i++)
        RF_TRY(bundle->states[i].needed || rf_bundle_check(bundle, &bundle->archive.entries[i], error));
    return rf_list_tensors(&bundle->contents, bundle->plans, bundle->plan_count, &bundle->pool, error) &&
           rf_list_plans(&bundle->contents, bundle->plans, bundle->plan_count, &bundle->pool, error);
}

static bool read_bundle(rf_bundle *bundle, rf_error *error) {
    const cJSON *index = NULL;
    const char *version = "";
    if (!read_header(bundle, &index, &version, error))
        return rf_refuse_bundle(bundle, error);
    if (!bundle->format || bundle->format > FORMAT)
        return rf_fail(error, RF_ERROR_BUNDLE,
                       "%s has format %" PRIu64
                       ", from Ridgefuse %.40s, and this runner reads formats 1 to %d. %s.",
                       bundle->what, bundle->format, version, FORMAT,
                       bundle->format ? "Upgrade the runner" : "Compile the model again");
    return read_contents(bundle, index, error) || rf_refuse_bundle(bundle, error);
}

static rf_bundle *new_bundle(rf_error *error) {
    rf_bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle)
        rf_out_of_memory(error);
    return bundle;
}

static rf_bundle *whole_or_closed(rf_bundle *bundle, bool whole) {
    if (!whole)
        rf_bundle_close(bundle);
    return whole ? bundle : NULL;
}

static bool read_file(rf_bundle *bundle, const char *path, rf_error *error) {
    snprintf(bundle->what, sizeof bundle->what, "'%.400s'", path);
    FILE *file = fopen(path, "rb");
    if (!file)
        return rf_fail(error, RF_ERROR_BUNDLE, "%s cannot be read: %s", bundle->what, strerror(errno));
    return rf_archive_open_file(&bundle->archive, file, &bundle->pool, error)
               ? read_bundle(bundle, error)
               : rf_refuse_bundle(bundle, error);
}

static bool read_memory(rf_bundle *bundle, const void *data, size_t bytes, rf_error *error) {
    strcpy(bundle->what, "the memory that was given");
    return rf_archive_open_memory(&bundle->archive, data, bytes, &bundle->pool, error)
               ? read_bundle(bundle, error)
               : rf_refuse_bundle(bundle, error);
}

rf_bundle *rf_bundle_open(const char *path, rf_error *error) {
    rf_bundle *bundle = new_bundle(error);
    return whole_or_closed(bundle, bundle && read_file(bundle, path, error));
}

rf_bundle *rf_bundle_open_memory(const void *data, size_t bytes, rf_error *error) {
    rf_bundle *bundle = new_bundle(error);
    return whole_or_closed(bundle, bundle && read_memory(bundle, data, bytes, error));
}

const rf_contents *rf_bundle_contents(const rf_bundle *bundle) {
    return &bundle->contents;
}

const char *rf_bundle_metadata(const rf_bundle *bundle, const char *key) {
    for (size_t i = 0; i < bundle->contents.metadata_count; i++)
        if (rf_same(bundle->contents.metadata[i].key, key))
            return bundle->contents.metadata[i].value;
    return NULL;
}

void rf_bundle_close(rf_bundle *bundle) {
    if (!bundle)
        return;
    rf_archive_close(&bundle->archive);
    for (size_t i = 0; bundle->states && i < bundle->archive.count; i++)
        cJSON_Delete(bundle->states[i].json);
    rf_pool_free(&bundle->pool);
    free(bundle);
}
