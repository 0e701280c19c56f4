// The parts of a manifest that refer to its sizes buffer: dimensions, ports and steps.
#include "bundle/manifest.h"

static const char *const STEPS[] = {"run", "if", "repeat", "while"}; // in the order of their enum

bool rf_in_buffer(const rf_manifest *manifest, uint64_t buffer, uint64_t offset, uint64_t bytes) {
    return buffer < manifest->buffer_count && rf_inside(offset, bytes, manifest->buffers[buffer].bytes);
}

bool rf_are_size_words(const rf_manifest *manifest, uint64_t offset, uint64_t count) {
    return offset % 4 == 0 && rf_in_buffer(manifest, manifest->sizes, offset, 4 * count);
}

const rf_placed_dimension *rf_dimension_at(const rf_manifest *manifest, uint64_t offset) {
    for (size_t i = 0; i < manifest->dimension_count; i++)
        if (manifest->dimensions[i].offset == offset)
            return &manifest->dimensions[i];
    return NULL;
}

static bool read_dimension(rf_json *json, const cJSON *item, void *place, void *context) {
    (void)context;
    rf_placed_dimension *dimension = place;
    rf_dimension *range = &dimension->range;
    range->name = rf_json_text(json, item, "name");
    range->least = rf_json_count(json, item, "least");
    range->most = rf_json_count(json, item, "most");
    dimension->offset = rf_json_count(json, item, "offset");
    RF_REQUIRE(json, range->least <= range->most && range->most <= INT32_MAX,
               "dimension '%.100s' has no range", range->name);
    return true;
}

static bool read_dimensions(rf_json *json, const cJSON *root, rf_manifest *manifest) {
    RF_TRY(RF_READ_LIST(json, root, "dimensions", read_dimension, NULL, manifest->dimensions,
                        manifest->dimension_count));
    for (size_t i = 0; i < manifest->dimension_count; i++) {
        const rf_placed_dimension *each = &manifest->dimensions[i];
        RF_REQUIRE(json,
                   rf_are_size_words(manifest, each->offset, 1) &&
                       rf_dimension_at(manifest, each->offset) == each,
                   "dimension '%.100s' has no word of its own in the sizes buffer", each->range.name);
    }
    return true;
}

static bool read_live(rf_json *json, const cJSON *item, rf_port *port, const rf_manifest *manifest) {
    const cJSON *live = rf_member(item, "live") ? rf_json_array(json, item, "live") : NULL;
    size_t count = (size_t)cJSON_GetArraySize(live);
    RF_TRY(RF_NEW(json->pool, port->live, port->rank, json->error));
    bool sound = !count || count == port->rank;
    for (size_t axis = 0; axis < port->rank; axis++) {
        port->live[axis] = rf_json_count_or(json, cJSON_GetArrayItem(live, (int)axis), NULL, RF_NONE);
        sound &= port->live[axis] == RF_NONE || rf_are_size_words(manifest, port->live[axis], 1);
    }
    RF_REQUIRE(json, sound, "tensor '%.100s' has extents outside the sizes buffer", port->name);
    return true;
}

static bool read_port(rf_json *json, const cJSON *item, void *place, void *manifest) {
    rf_port *port = place;
    port->name = rf_json_text(json, item, "name");
    const char *dtype = rf_json_text(json, item, "dtype"),
               *stored = rf_json_optional_text(json, item, "stored");
    if (!*stored)
        stored = strstr(dtype, "float") ? "float32" : "int32";
    port->dtype = rf_type_named(dtype);
    port->stored = rf_type_named(stored);
    RF_REQUIRE(json, port->dtype && port->stored,
               "tensor '%.100s' has the unknown type %.30s, which a newer runner may know", port->name,
               port->dtype ? stored : dtype);
    RF_TRY(RF_READ_LIST(json, item, "shape", rf_read_count, NULL, port->shape, port->rank));
    RF_REQUIRE(json, port->rank <= RF_HIGHEST_RANK, "tensor '%.100s' has too many axes", port->name);
    size_t count = rf_element_count(port->shape, port->rank);
    port->buffer = rf_json_count(json, item, "buffer");
    RF_REQUIRE(json,
               count != SIZE_MAX && rf_in_buffer(manifest, port->buffer, 0, port->stored->bytes * count),
               "tensor '%.100s' does not fit its buffer", port->name);
    return read_live(json, item, port, manifest);
}

static bool read_input(rf_json *json, const cJSON *item, void *place, void *context) {
    rf_manifest *manifest = context;
    const rf_port *port = place;
    RF_TRY(read_port(json, item, place, manifest));
    for (size_t axis = 0; axis < port->rank; axis++) {
        const rf_placed_dimension *dimension = rf_dimension_at(manifest, port->live[axis]);
        RF_REQUIRE(json,
                   port->live[axis] == RF_NONE || (dimension && dimension->range.most <= port->shape[axis]),
                   "input '%.100s' has a live axis with no dimension that fits it", port->name);
    }
    manifest->buffers[port->buffer].input = port;
    return true;
}

static rf_item_reader read_step;

static bool read_steps(rf_json *json, const cJSON *object, const char *key, rf_steps *steps,
                       rf_manifest *manifest) {
    return RF_READ_LIST(json, object, key, read_step, manifest, steps->items, steps->count) != NULL;
}

static bool read_step(rf_json *json, const cJSON *item, void *place, void *context) {
    rf_manifest *manifest = context;
    rf_step *step = place;
    step->kind = rf_json_choice(json, item, "step", STEPS, RF_COUNT(STEPS));
    if (step->kind == RF_RUN) {
        step->first = rf_json_count(json, item, "first");
        step->count = rf_json_count(json, item, "count");
        step->share = rf_member(item, "share") ? rf_json_number(json, item, "share") : 0;
        RF_REQUIRE(json, rf_inside(step->first, step->count, manifest->dispatch_count),
                   "a step runs kernels that there are not");
        return true;
    }
    step->word = step->kind == RF_REPEAT ? rf_json_count_or(json, item, "live", RF_NONE)
                                         : rf_json_count(json, item, "condition");
    RF_REQUIRE(json, step->word == RF_NONE || rf_are_size_words(manifest, step->word, 1),
               "a step reads a word outside the sizes buffer");
    if (step->kind == RF_IF)
        return read_steps(json, item, "then", &step->body, manifest) &&
               read_steps(json, item, "otherwise", &step->otherwise, manifest);
    step->trips = rf_json_count(json, item, step->kind == RF_REPEAT ? "trips" : "most_trips");
    step->message = step->kind == RF_WHILE ? rf_json_text(json, item, "message") : "";
    return read_steps(json, item, "body", &step->body, manifest);
}

bool rf_manifest_read_sizes(rf_manifest *manifest, const cJSON *root, rf_json *json) {
    rf_ports *inputs = &manifest->inputs, *outputs = &manifest->outputs;
    // Format 1 has neither dimensions nor steps.
    RF_TRY(!rf_member(root, "dimensions") || read_dimensions(json, root, manifest));
    RF_TRY(RF_READ_LIST(json, root, "inputs", read_input, manifest, inputs->items, inputs->count));
    RF_TRY(RF_READ_LIST(json, root, "outputs", read_port, manifest, outputs->items, outputs->count));
    return !rf_member(root, "steps") || read_steps(json, root, "steps", &manifest->steps, manifest);
}
