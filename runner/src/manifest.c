#include "manifest.h"

#include <string.h>

// In the order of their enums.
static const char *const ROLES[] = {"constant", "arena", "input", "output", "status"};
static const char *const VIEWS[] = {"storage", "address", "r32f", "r32i", "rgba32f", "rgba32i"};
static const char *const DTYPES[] = {"float32", "float16", "int64", "int32", "int16",
                                     "uint16",  "int8",    "uint8", "bool"};

static const char *const REQUIRES[] = {"features", "invocations", "shared_bytes", "loop_trips", "matrices"};
static const char *const MATRIX_KEYS[] = {"m", "n", "k", "operands", "accumulator"};

enum { HIGHEST_RANK = 64 }; // numpy's
enum { MOST_PIECES = 1 << 16 };

typedef struct {
    rf_json json;
    rf_pool *pool;
    rf_manifest *manifest;
} reader;

// Reads one item of a list into its place. What it refers to has been read before.
typedef bool item_reader(reader *in, const cJSON *item, void *place);

static void *read_list(reader *in, const cJSON *object, const char *key, item_reader *read, size_t item_bytes,
                       size_t *count) {
    const cJSON *list = rf_json_array(&in->json, object, key), *item;
    if (in->json.failed)
        return NULL;
    char *items = rf_allocate(in->pool, (uint64_t)cJSON_GetArraySize(list), item_bytes, in->json.error);
    cJSON_ArrayForEach (item, list)
        if (!items || !read(in, item, items + item_bytes * (*count)++) || in->json.failed)
            return NULL;
    return items;
}

#define READ_LIST(in, object, key, read, items, count)                                                       \
    ((items) = read_list(in, object, key, read, sizeof *(items), &(count)))
// Refuses what no device could run safely.
#define REQUIRE(in, holds, ...)                                                                              \
    RF_TRY(!(in)->json.failed && ((holds) || rf_fail((in)->json.error, RF_ERROR_BUNDLE, __VA_ARGS__)))

static bool inside(const rf_manifest *manifest, uint64_t buffer, uint64_t offset, uint64_t bytes) {
    return buffer < manifest->buffer_count && rf_inside(offset, bytes, manifest->buffers[buffer].bytes);
}

// Notes any key of an object under "requires" that is not one of `known`.
static void note_unknown(reader *in, const cJSON *object, const char *const *known, size_t count) {
    const cJSON *member;
    cJSON_ArrayForEach (member, object) {
        bool found = !member->string; // no object at all, which its reader reports
        for (size_t i = 0; i < count && !found; i++)
            found = !strcmp(member->string, known[i]);
        if (!found)
            in->manifest->requirements.unknown = member->string;
    }
}

static bool read_count(reader *in, const cJSON *item, void *place) {
    *(uint64_t *)place = rf_json_count(&in->json, item, NULL);
    return true;
}

static bool read_text(reader *in, const cJSON *item, void *place) {
    *(const char **)place = rf_json_text(&in->json, item, NULL);
    return true;
}

static bool read_buffer(reader *in, const cJSON *item, void *place) {
    rf_buffer *buffer = place;
    buffer->role = (rf_role)rf_json_choice(&in->json, item, "role", ROLES, RF_COUNT(ROLES));
    buffer->bytes = rf_json_count(&in->json, item, "bytes");
    REQUIRE(in, buffer->bytes && buffer->bytes % 4 == 0,
            "a buffer has %" PRIu64 " bytes, which is no positive number of words", buffer->bytes);
    return true;
}

static bool read_shader(reader *in, const cJSON *item, void *place) {
    rf_shader *shader = place;
    shader->name = rf_json_text(&in->json, item, "name");
    shader->subgroup_size = rf_json_count(&in->json, item, "subgroup_size");
    return true;
}

static bool read_binding(reader *in, const cJSON *item, void *place) {
    rf_binding *binding = place;
    binding->buffer = rf_json_count(&in->json, item, "buffer");
    binding->offset = rf_json_count(&in->json, item, "offset");
    binding->bytes = rf_json_count(&in->json, item, "bytes");
    binding->view = (rf_view)rf_json_choice(&in->json, item, "view", VIEWS, RF_COUNT(VIEWS));
    return true;
}

static bool read_dispatch(reader *in, const cJSON *item, void *place) {
    rf_dispatch *dispatch = place;
    const char *name = dispatch->name = rf_json_text(&in->json, item, "name");
    dispatch->shader = rf_json_count(&in->json, item, "shader");
    dispatch->barrier = rf_json_flag(&in->json, item, "barrier");
    dispatch->submit = rf_json_flag(&in->json, item, "submit");
    REQUIRE(in, dispatch->shader < in->manifest->shader_count, "kernel '%.100s' has no shader", name);
    dispatch->pieces = rf_member(item, "pieces") ? rf_json_count(&in->json, item, "pieces") : 1;
    REQUIRE(in, dispatch->pieces && dispatch->pieces <= MOST_PIECES,
            "kernel '%.100s' is not in 1 to %d pieces", name, MOST_PIECES);

    uint64_t *workgroups;
    size_t axes = 0;
    RF_TRY(READ_LIST(in, item, "workgroups", read_count, workgroups, axes));
    REQUIRE(in, axes == 3, "kernel '%.100s' does not have workgroups on three axes", name);
    memcpy(dispatch->workgroups, workgroups, sizeof dispatch->workgroups);

    RF_TRY(READ_LIST(in, item, "bindings", read_binding, dispatch->bindings, dispatch->binding_count));
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        const rf_binding *binding = &dispatch->bindings[i];
        REQUIRE(in, binding->bytes >= rf_element_bytes(binding->view),
                "kernel '%.100s' has a binding with no whole element", name);
        REQUIRE(in, inside(in->manifest, binding->buffer, binding->offset, binding->bytes),
                "kernel '%.100s' has a binding outside buffer %" PRIu64, name, binding->buffer);
        REQUIRE(in, binding->offset % RF_ALIGNMENT_BYTES == 0,
                "kernel '%.100s' has a binding whose offset is no multiple of %d", name, RF_ALIGNMENT_BYTES);
    }
    return true;
}

// The product of the extents, or SIZE_MAX where it is too large to count in bytes.
static size_t element_count(const rf_tensor *tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        if (!tensor->shape[axis])
            return 0;
        count = count > SIZE_MAX / 4 / tensor->shape[axis] ? SIZE_MAX : count * (size_t)tensor->shape[axis];
    }
    return count;
}

static bool read_tensor(reader *in, const cJSON *item, void *place) {
    rf_tensor *tensor = place;
    tensor->name = rf_json_text(&in->json, item, "name");
    const char *dtype = rf_json_text(&in->json, item, "dtype");
    tensor->dtype = NULL;
    for (size_t i = 0; i < RF_COUNT(DTYPES); i++)
        if (!strcmp(dtype, DTYPES[i]))
            tensor->dtype = DTYPES[i];
    REQUIRE(in, tensor->dtype != NULL,
            "tensor '%.100s' is %.30s, which this runner cannot convert. Run the bundle from Python, or "
            "export the model with a Cast from or to float32 or int32 there",
            tensor->name, dtype);
    tensor->is_float = strstr(tensor->dtype, "float") != NULL;
    RF_TRY(READ_LIST(in, item, "shape", read_count, tensor->shape, tensor->rank));
    REQUIRE(in, tensor->rank <= HIGHEST_RANK, "tensor '%.100s' has too many axes", tensor->name);
    tensor->count = element_count(tensor);
    uint64_t buffer = rf_json_count(&in->json, item, "buffer");
    REQUIRE(in, tensor->count != SIZE_MAX && inside(in->manifest, buffer, 0, 4 * tensor->count),
            "tensor '%.100s' does not fit its buffer", tensor->name);
    return true;
}

static bool read_tensor_buffer(reader *in, const cJSON *item, void *place) {
    return read_count(in, rf_member(item, "buffer"), place);
}

static bool read_ports(reader *in, const cJSON *root, const char *key, rf_ports *ports) {
    size_t count = 0;
    return READ_LIST(in, root, key, read_tensor, ports->tensors, ports->count) &&
           READ_LIST(in, root, key, read_tensor_buffer, ports->buffers, count);
}

static bool read_fault(reader *in, const cJSON *item, void *place) {
    rf_fault *fault = place;
    fault->offset = rf_json_count(&in->json, item, "offset");
    fault->message = rf_json_text(&in->json, item, "message");
    bool is_word = false;
    for (size_t i = 0; i < in->manifest->buffer_count && !is_word; i++)
        is_word = in->manifest->buffers[i].role == RF_STATUS && inside(in->manifest, i, fault->offset, 4);
    REQUIRE(in, is_word && fault->offset % 4 == 0, "a fault is at no word of the status buffer");
    return true;
}

static bool read_matrix(reader *in, const cJSON *item, void *place) {
    rf_matrix_shape *shape = place;
    shape->m = rf_json_count(&in->json, item, "m");
    shape->n = rf_json_count(&in->json, item, "n");
    shape->k = rf_json_count(&in->json, item, "k");
    shape->operands = rf_json_text(&in->json, item, "operands");
    shape->accumulator = rf_json_text(&in->json, item, "accumulator");
    note_unknown(in, item, MATRIX_KEYS, RF_COUNT(MATRIX_KEYS));
    return true;
}

bool rf_manifest_read(rf_manifest *manifest, const cJSON *root, rf_pool *pool, rf_error *error) {
    reader in = {{.error = error}, pool, manifest};
    RF_TRY(READ_LIST(&in, root, "buffers", read_buffer, manifest->buffers, manifest->buffer_count));
    RF_TRY(READ_LIST(&in, root, "shaders", read_shader, manifest->shaders, manifest->shader_count));
    RF_TRY(READ_LIST(&in, root, "dispatches", read_dispatch, manifest->dispatches, manifest->dispatch_count));
    RF_TRY(READ_LIST(&in, root, "faults", read_fault, manifest->faults, manifest->fault_count));
    RF_TRY(read_ports(&in, root, "inputs", &manifest->inputs));
    RF_TRY(read_ports(&in, root, "outputs", &manifest->outputs));

    const cJSON *required = rf_member(root, "requires");
    rf_requirements *needs = &manifest->requirements;
    note_unknown(&in, required, REQUIRES, RF_COUNT(REQUIRES));
    needs->invocations = rf_json_count(&in.json, required, "invocations");
    needs->shared_bytes = rf_json_count(&in.json, required, "shared_bytes");
    needs->loop_trips = rf_json_count(&in.json, required, "loop_trips");
    if (rf_member(required, "matrices"))
        RF_TRY(READ_LIST(&in, required, "matrices", read_matrix, needs->matrices, needs->matrix_count));
    return READ_LIST(&in, required, "features", read_text, needs->features, needs->feature_count) != NULL;
}

rf_binding_counts rf_count_bindings(const rf_dispatch *dispatch) {
    rf_binding_counts counts = {0};
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        rf_view view = dispatch->bindings[i].view;
        counts.storage += view == RF_STORAGE;
        counts.texel += rf_is_texel(view);
        counts.address += view == RF_ADDRESS;
    }
    return counts;
}
