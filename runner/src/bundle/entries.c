// Reads a bundle's entries against their checksums.
#include "base/sha256.h"
#include "bundle/bundle.h"

bool rf_refuse_bundle(const rf_bundle *bundle, rf_error *error) {
    if (error->kind != RF_ERROR_BUNDLE)
        return false;
    const rf_error cause = *error;
    return rf_fail(error, RF_ERROR_BUNDLE,
                   "%s is not a Ridgefuse bundle, or is cut short or altered (%.400s).\n"
                   "Copy it again, or make it anew: ridgefuse compile MODEL.onnx -o MODEL.rfz",
                   bundle->what, cause.message);
}

rf_entry_state *rf_bundle_state(const rf_bundle *bundle, const rf_entry *entry) {
    return &bundle->states[entry - bundle->archive.entries];
}

typedef struct {
    rf_sha256 hash;
    rf_sink *sink; // or NULL
    void *state;
} hashing;

static bool add_to_hash(void *state, const uint8_t *data, size_t bytes, rf_error *error) {
    hashing *on = state;
    rf_sha256_add(&on->hash, data, bytes);
    return !on->sink || on->sink(on->state, data, bytes, error);
}

// Reads an entry into the sink, if there is one, and checks it. Only the index has no checksum.
static bool stream(rf_bundle *bundle, const rf_entry *entry, rf_sink *sink, void *state, rf_error *error) {
    hashing on = {rf_sha256_start(), sink, state};
    RF_TRY(rf_archive_read(&bundle->archive, entry, add_to_hash, &on, error));
    char actual[RF_SHA256_DIGITS + 1];
    rf_sha256_finish(&on.hash, actual);
    const char *expected = rf_bundle_state(bundle, entry)->checksum;
    if (expected && strcmp(actual, expected))
        return rf_fail(error, RF_ERROR_BUNDLE, "the checksum of %.100s is wrong", entry->name);
    return true;
}

bool rf_bundle_check(rf_bundle *bundle, const rf_entry *entry, rf_error *error) {
    return stream(bundle, entry, NULL, NULL, error);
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
    rf_bundle_state(bundle, entry)->needed = true;
    return data && stream(bundle, entry, append, &end, error) ? data : NULL;
}

const void *rf_bundle_bytes(rf_bundle *bundle, const rf_entry *entry, rf_error *error) {
    rf_entry_state *state = rf_bundle_state(bundle, entry);
    if (!state->whole)
        state->whole = read_whole(bundle, entry, &bundle->pool, error);
    return state->whole;
}

const cJSON *rf_bundle_json(rf_bundle *bundle, const rf_entry *entry, rf_error *error) {
    rf_entry_state *state = rf_bundle_state(bundle, entry);
    rf_pool temporary = {0};
    const char *text = state->json ? NULL : read_whole(bundle, entry, &temporary, error);
    if (text && !(state->json = cJSON_ParseWithOpts(text, NULL, true)))
        rf_fail(error, RF_ERROR_BUNDLE, "%.100s is not JSON", entry->name);
    rf_pool_free(&temporary);
    return state->json;
}

bool rf_bundle_read_constant(rf_bundle *bundle, const rf_buffer *buffer, rf_sink *sink, void *state,
                             rf_error *error) {
    if (!stream(bundle, buffer->contents, sink, state, error))
        return rf_refuse_bundle(bundle, error);
    static const uint8_t zeros[4 << 10] = {0};
    for (uint64_t done = buffer->contents->bytes; done < buffer->bytes; done += sizeof zeros)
        RF_TRY(sink(state, zeros, (size_t)rf_min(sizeof zeros, buffer->bytes - done), error));
    return true;
}
