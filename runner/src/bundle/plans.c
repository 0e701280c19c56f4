// Finds each plan's manifest, target, shaders and weights among a bundle's entries.
#include "bundle/bundle.h"
#include "bundle/spirv.h"

// Where a plan's parts are. Format 1 has no lists: there the manifest's own numbers name the entries.
typedef struct {
    const char *manifest, *target;
    size_t shader_count, weight_count;
    uint64_t *shaders, *weights;
} listing;

static const rf_entry *numbered(const rf_bundle *bundle, const char *folder, uint64_t number,
                                const char *suffix, rf_error *error) {
    char name[64];
    snprintf(name, sizeof name, "%s/%" PRIu64 ".%s", folder, number, suffix);
    return rf_archive_find(&bundle->archive, name, error);
}

static bool read_shaders(rf_bundle *bundle, rf_manifest *manifest, const uint64_t *numbers, rf_error *error) {
    for (size_t i = 0; i < manifest->shader_count; i++) {
        const rf_entry *entry = numbered(bundle, "shaders", numbers ? numbers[i] : i, "spv", error);
        RF_TRY(entry && (manifest->shaders[i].code = rf_bundle_bytes(bundle, entry, error)));
        manifest->shaders[i].code_bytes = (size_t)entry->bytes;
        RF_TRY(rf_spirv_check(&manifest->shaders[i], error));
    }
    return true;
}

// They are only measured for now.
static bool find_weights(rf_bundle *bundle, rf_manifest *manifest, const uint64_t *numbers, rf_error *error) {
    for (size_t i = 0; i < manifest->buffer_count; i++) {
        rf_buffer *buffer = &manifest->buffers[i];
        if (buffer->role != RF_CONSTANT)
            continue;
        RF_TRY(buffer->contents = numbered(bundle, "weights", numbers ? *numbers++ : i, "bin", error));
        if (buffer->contents->bytes > buffer->bytes)
            return rf_fail(error, RF_ERROR_BUNDLE, "%s is larger than its buffer", buffer->contents->name);
        rf_bundle_state(bundle, buffer->contents)->needed = true;
    }
    return true;
}

static bool read_target(rf_bundle *bundle, const char *name, rf_stored_plan *plan, rf_error *error) {
    rf_target *target = &plan->target;
    const cJSON *root;
    RF_TRY((target->entry = rf_archive_find(&bundle->archive, name, error)) &&
           (root = rf_bundle_json(bundle, target->entry, error)));
    const cJSON *identity = rf_member(rf_member(root, "device"), "identity"),
                *features = rf_member(rf_member(root, "device"), "features");
    rf_json json = {.error = error};
    target->name = rf_json_optional_text(&json, root, "name");
    target->device = rf_json_optional_text(&json, identity, "name");
    target->kind = rf_json_optional_text(&json, identity, "kind");
    target->subgroup_size = rf_json_count_or(&json, features, "subgroup_size", 0);
    plan->staging = !cJSON_IsTrue(rf_member(features, "unified_memory"));
    return !json.failed;
}

static bool read_plan(rf_bundle *bundle, const listing *where, rf_stored_plan *plan, rf_error *error) {
    rf_manifest *manifest = &plan->manifest;
    const rf_entry *entry = rf_archive_find(&bundle->archive, where->manifest, error);
    const cJSON *root = entry ? rf_bundle_json(bundle, entry, error) : NULL;
    RF_TRY(root && rf_manifest_read(manifest, root, &bundle->pool, error));
    plan->manifest_sha256 = rf_bundle_state(bundle, entry)->checksum;
    size_t constants = 0;
    for (size_t i = 0; i < manifest->buffer_count; i++)
        constants += manifest->buffers[i].role == RF_CONSTANT;
    if (where->shaders && (where->shader_count != manifest->shader_count || where->weight_count != constants))
        return rf_fail(error, RF_ERROR_BUNDLE,
                       "its contents list other shaders or weights than its manifest");
    return read_shaders(bundle, manifest, where->shaders, error) &&
           find_weights(bundle, manifest, where->weights, error) &&
           read_target(bundle, where->target, plan, error);
}

static bool read_listed_plan(rf_json *json, const cJSON *item, void *plan, void *bundle) {
    listing where = {.manifest = rf_json_text(json, item, "manifest")};
    where.target = rf_json_text(json, item, "target");
    return RF_READ_LIST(json, item, "shaders", rf_read_count, NULL, where.shaders, where.shader_count) &&
           RF_READ_LIST(json, item, "weights", rf_read_count, NULL, where.weights, where.weight_count) &&
           read_plan(bundle, &where, plan, json->error);
}

static bool read_metadata(rf_json *json, const cJSON *object, rf_contents *contents) {
    rf_metadata *pairs;
    const cJSON *member;
    RF_REQUIRE(json, cJSON_IsObject(object), "its metadata are not keys and values");
    RF_TRY(RF_NEW(json->pool, pairs, (uint64_t)cJSON_GetArraySize(object), json->error));
    cJSON_ArrayForEach (member, object) {
        RF_REQUIRE(json, cJSON_IsString(member), "a value of its metadata is not text");
        pairs[contents->metadata_count++] = (rf_metadata){member->string, member->valuestring};
    }
    contents->metadata = pairs;
    return true;
}

bool rf_read_plans(rf_bundle *bundle, rf_error *error) {
    if (bundle->format == 1) {
        const listing where = {.manifest = "manifest.json", .target = "target.json"};
        bundle->plan_count = 1;
        return RF_NEW(&bundle->pool, bundle->plans, 1, error) &&
               read_plan(bundle, &where, bundle->plans, error);
    }
    rf_json json = {.error = error, .pool = &bundle->pool};
    const rf_entry *entry = rf_archive_find(&bundle->archive, "contents.json", error);
    const cJSON *root = entry ? rf_bundle_json(bundle, entry, error) : NULL;
    RF_TRY(root &&
           RF_READ_LIST(&json, root, "plans", read_listed_plan, bundle, bundle->plans, bundle->plan_count));
    RF_REQUIRE(&json, bundle->plan_count, "it has no plan");
    return read_metadata(&json, rf_member(root, "metadata"), &bundle->contents);
}
