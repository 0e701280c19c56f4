// Each list's reader may refer to the lists before it. It refuses what no device could run safely.
#include "bundle/manifest.h"

// In the order of their enums.
static const char *const ROLES[] = {"constant", "arena", "input", "output", "status", "sizes", "state"};
static const char *const VIEWS[] = {"storage", "address", "uniform", "r32f", "r32i", "rgba32f", "rgba32i"};

static const char *const FAULTS[] = {"value", "shapes", "capacity"};
static const char *const REQUIRES[] = {"features", "invocations", "shared_bytes", "loop_trips", "matrices"};
static const char *const MATRIX_KEYS[] = {"m", "n", "k", "operands", "accumulator"};

enum { MOST_PIECES = 1 << 16 };

// Notes any key of an object under "requires" that is not one of `known`.
static void note_unknown(rf_requirements *needs, const cJSON *object, const char *const *known,
                         size_t count) {
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        bool found = !member->string; // no object at all, which its reader reports
        for (size_t i = 0; i < count && !found; i++)
            found = rf_same(member->string, known[i]);
        if (!found)
            needs->unknown = member->string;
    }
}

static bool read_buffer(rf_json *json, const cJSON *item, void *place, void *context) {
    rf_manifest *manifest = context;
    rf_buffer *buffer = place;
    buffer->role = (rf_role)rf_json_choice(json, item, "role", ROLES, RF_COUNT(ROLES));
    buffer->bytes = rf_json_count(json, item, "bytes");
    buffer->key = rf_json_optional_text(json, item, "key");
    RF_REQUIRE(json, buffer->bytes && buffer->bytes % 4 == 0,
               "a buffer has %" PRIu64 " bytes, which is no positive number of words", buffer->bytes);
    if (buffer->role == RF_SIZES) {
        RF_REQUIRE(json, manifest->sizes == RF_NONE, "it has more than one sizes buffer");
        manifest->sizes = manifest->buffer_count - 1;
    }
    return true;
}

static bool check_keys(rf_json *json, const rf_manifest *manifest) {
    for (const rf_buffer *a = manifest->buffers; a < manifest->buffers + manifest->buffer_count; a++)
        for (const rf_buffer *b = manifest->buffers; a->role == RF_STATE && *a->key && b < a; b++)
            RF_REQUIRE(json, b->role != RF_STATE || !rf_same(a->key, b->key),
                       "two of its state buffers have one key");
    return true;
}

static bool read_shader(rf_json *json, const cJSON *item, void *place, void *context) {
    (void)context;
    rf_shader *shader = place;
    shader->name = rf_json_text(json, item, "name");
    shader->subgroup_size = rf_json_count(json, item, "subgroup_size");
    return true;
}

static bool read_binding(rf_json *json, const cJSON *item, void *place, void *context) {
    (void)context;
    rf_binding *binding = place;
    binding->buffer = rf_json_count(json, item, "buffer");
    binding->offset = rf_json_count(json, item, "offset");
    binding->bytes = rf_json_count(json, item, "bytes");
    binding->view = (rf_view)rf_json_choice(json, item, "view", VIEWS, RF_COUNT(VIEWS));
    binding->written = rf_json_flag(json, item, "written");
    return true;
}

static bool read_bindings(rf_json *json, const cJSON *item, rf_dispatch *dispatch, rf_manifest *manifest) {
    const char *name = dispatch->name;
    RF_TRY(RF_READ_LIST(json, item, "bindings", read_binding, NULL, dispatch->bindings,
                        dispatch->binding_count));
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        const rf_binding *binding = &dispatch->bindings[i];
        RF_REQUIRE(json, binding->bytes >= rf_element_bytes(binding->view),
                   "kernel '%.100s' has a binding with no whole element", name);
        RF_REQUIRE(json, rf_in_buffer(manifest, binding->buffer, binding->offset, binding->bytes),
                   "kernel '%.100s' has a binding outside buffer %" PRIu64, name, binding->buffer);
        RF_REQUIRE(json, binding->offset % RF_ALIGNMENT_BYTES == 0,
                   "kernel '%.100s' has a binding whose offset is no multiple of %d", name,
                   RF_ALIGNMENT_BYTES);
        manifest->buffers[binding->buffer].views |= 1u << binding->view;
        manifest->buffers[binding->buffer].written |= binding->written;
        dispatch->derives |= binding->written && binding->buffer == manifest->sizes;
    }
    return true;
}

static bool read_dispatch(rf_json *json, const cJSON *item, void *place, void *context) {
    rf_manifest *manifest = context;
    rf_dispatch *dispatch = place;
    const char *name = dispatch->name = rf_json_text(json, item, "name");
    const char *node = cJSON_GetStringValue(cJSON_GetArrayItem(rf_member(item, "nodes"), 0));
    dispatch->node = node ? node : name;
    dispatch->shader = rf_json_count(json, item, "shader");
    dispatch->barrier = rf_json_flag(json, item, "barrier");
    dispatch->submit = rf_json_flag(json, item, "submit");
    RF_REQUIRE(json, dispatch->shader < manifest->shader_count, "kernel '%.100s' has no shader", name);
    dispatch->pieces = rf_member(item, "pieces") ? rf_json_count(json, item, "pieces") : 1;
    RF_REQUIRE(json, dispatch->pieces && dispatch->pieces <= MOST_PIECES,
               "kernel '%.100s' is not in 1 to %d pieces", name, MOST_PIECES);
    if ((dispatch->indirect = rf_json_count_or(json, item, "indirect", RF_NONE)) != RF_NONE) {
        RF_REQUIRE(json, rf_are_size_words(manifest, dispatch->indirect, 3),
                   "kernel '%.100s' has its counts of workgroups outside the sizes buffer", name);
        RF_REQUIRE(json, dispatch->pieces == 1, "kernel '%.100s' is indirect, and in pieces", name);
    }

    uint64_t *workgroups;
    size_t axes = 0;
    RF_TRY(RF_READ_LIST(json, item, "workgroups", rf_read_count, NULL, workgroups, axes));
    RF_REQUIRE(json, axes == 3, "kernel '%.100s' does not have workgroups on three axes", name);
    memcpy(dispatch->workgroups, workgroups, sizeof dispatch->workgroups);
    return read_bindings(json, item, dispatch, manifest);
}

static bool read_fault(rf_json *json, const cJSON *item, void *place, void *context) {
    const rf_manifest *manifest = context;
    rf_fault *fault = place;
    fault->offset = rf_json_count(json, item, "offset");
    fault->message = rf_json_text(json, item, "message");
    const char *size = rf_json_optional_text(json, item, "size");
    if (rf_member(item, "kind") &&
        rf_same(FAULTS[rf_json_choice(json, item, "kind", FAULTS, RF_COUNT(FAULTS))], "capacity"))
        fault->outgrown = size;
    bool is_word = false;
    for (size_t i = 0; i < manifest->buffer_count && !is_word; i++)
        is_word = manifest->buffers[i].role == RF_STATUS && rf_in_buffer(manifest, i, fault->offset, 4);
    RF_REQUIRE(json, is_word && fault->offset % 4 == 0, "a fault is at no word of the status buffer");
    return true;
}

static bool read_matrix(rf_json *json, const cJSON *item, void *place, void *needs) {
    rf_matrix_shape *shape = place;
    shape->m = rf_json_count(json, item, "m");
    shape->n = rf_json_count(json, item, "n");
    shape->k = rf_json_count(json, item, "k");
    shape->operands = rf_json_text(json, item, "operands");
    shape->accumulator = rf_json_text(json, item, "accumulator");
    note_unknown(needs, item, MATRIX_KEYS, RF_COUNT(MATRIX_KEYS));
    return true;
}

static bool read_requirements(rf_json *json, const cJSON *required, rf_requirements *needs) {
    note_unknown(needs, required, REQUIRES, RF_COUNT(REQUIRES));
    needs->invocations = rf_json_count(json, required, "invocations");
    needs->shared_bytes = rf_json_count(json, required, "shared_bytes");
    needs->loop_trips = rf_json_count(json, required, "loop_trips");
    if (rf_member(required, "matrices"))
        RF_TRY(RF_READ_LIST(json, required, "matrices", read_matrix, needs, needs->matrices,
                            needs->matrix_count));
    return RF_READ_LIST(json, required, "features", rf_read_text, NULL, needs->features,
                        needs->feature_count) != NULL;
}

bool rf_manifest_read(rf_manifest *manifest, const cJSON *root, rf_pool *pool, rf_error *error) {
    rf_json json = {.error = error, .pool = pool};
    *manifest = (rf_manifest){.sizes = RF_NONE};
    RF_TRY(RF_READ_LIST(&json, root, "buffers", read_buffer, manifest, manifest->buffers,
                        manifest->buffer_count));
    RF_TRY(
        RF_READ_LIST(&json, root, "shaders", read_shader, NULL, manifest->shaders, manifest->shader_count));
    RF_TRY(RF_READ_LIST(&json, root, "dispatches", read_dispatch, manifest, manifest->dispatches,
                        manifest->dispatch_count));
    RF_TRY(
        RF_READ_LIST(&json, root, "faults", read_fault, manifest, manifest->faults, manifest->fault_count));
    return check_keys(&json, manifest) && rf_manifest_read_sizes(manifest, root, &json) &&
           read_requirements(&json, rf_member(root, "requires"), &manifest->requirements);
}

rf_binding_counts rf_count_bindings(const rf_dispatch *dispatch) {
    rf_binding_counts counts = {0};
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        rf_view view = dispatch->bindings[i].view;
        counts.storage += view == RF_STORAGE;
        counts.texel += rf_is_texel(view);
        counts.address += view == RF_ADDRESS;
        counts.uniform += view == RF_UNIFORM;
    }
    return counts;
}
