// What an application is shown of a bundle: one model, whose shapes and ranges cover those of all its plans.
#include "bundle/bundle.h"

uint64_t rf_appending_output(const rf_manifest *manifest, size_t input) {
    const rf_port *fed = &manifest->inputs.items[input];
    for (size_t i = 0; manifest->buffers[fed->buffer].role == RF_STATE && i < manifest->outputs.count; i++) {
        const rf_port *port = &manifest->outputs.items[i];
        const size_t bytes = fed->rank * sizeof *fed->shape;
        if (port->buffer == fed->buffer && port->rank == fed->rank && port->stored == fed->stored &&
            !memcmp(port->shape, fed->shape, bytes) && memcmp(port->live, fed->live, bytes))
            return i;
    }
    return RF_NONE;
}

static const rf_ports *ports_of(const rf_stored_plan *plan, bool outputs) {
    return outputs ? &plan->manifest.outputs : &plan->manifest.inputs;
}

static bool disagree(rf_error *error) {
    return rf_fail(error, RF_ERROR_BUNDLE, "its plans differ in their inputs or outputs");
}

static bool merge_port(rf_tensor *tensor, const rf_stored_plan *plans, size_t count, bool outputs,
                       size_t place, rf_pool *pool, rf_error *error) {
    const rf_port *first = &ports_of(plans, outputs)->items[place];
    uint64_t *shape;
    const char **axes;
    RF_TRY(RF_NEW(pool, shape, first->rank, error) && RF_NEW(pool, axes, first->rank, error));
    for (const rf_stored_plan *plan = plans; plan < plans + count; plan++) {
        const rf_port *port = &ports_of(plan, outputs)->items[place];
        if (!rf_same(port->name, first->name) || port->dtype != first->dtype || port->rank != first->rank)
            return disagree(error);
        for (size_t axis = 0; axis < port->rank; axis++) {
            const rf_placed_dimension *dimension = rf_dimension_at(&plan->manifest, port->live[axis]);
            shape[axis] = rf_max(shape[axis], port->shape[axis]);
            if (dimension)
                axes[axis] = dimension->range.name;
            else if (!axes[axis] && (port->live[axis] != RF_NONE || port->shape[axis] != first->shape[axis]))
                axes[axis] = "";
        }
    }
    *tensor = (rf_tensor){
        .name = first->name,
        .dtype = first->dtype->name,
        .is_float = strstr(first->dtype->name, "float") != NULL,
        .rank = first->rank,
        .shape = shape,
        .count = rf_element_count(shape, first->rank),
        .stored = first->stored->name,
        .axes = axes,
    };
    return tensor->count != SIZE_MAX || disagree(error);
}

static bool merge_ports(rf_tensor **tensors, const rf_stored_plan *plans, size_t count, bool outputs,
                        rf_pool *pool, rf_error *error) {
    const size_t port_count = ports_of(plans, outputs)->count;
    for (size_t i = 0; i < count; i++)
        RF_TRY(ports_of(&plans[i], outputs)->count == port_count || disagree(error));
    RF_TRY(RF_NEW(pool, *tensors, port_count, error));
    for (size_t i = 0; i < port_count; i++)
        RF_TRY(merge_port(&(*tensors)[i], plans, count, outputs, i, pool, error));
    return true;
}

static void mark_state(const rf_manifest *manifest, rf_tensor *inputs, rf_tensor *outputs) {
    for (size_t i = 0; i < manifest->inputs.count; i++) {
        const uint64_t output = rf_appending_output(manifest, i);
        if (output == RF_NONE)
            continue;
        size_t axis = 0;
        while (manifest->inputs.items[i].live[axis] == manifest->outputs.items[output].live[axis])
            axis++;
        inputs[i].is_state = outputs[output].is_state = true;
        inputs[i].state_axis = outputs[output].state_axis = axis;
    }
}

static void widen(rf_dimension *all, size_t *count, rf_dimension range) {
    rf_dimension *known = all;
    while (known < all + *count && !rf_same(known->name, range.name))
        known++;
    if (known == all + *count)
        all[(*count)++] = range;
    known->least = rf_min(known->least, range.least);
    known->most = rf_max(known->most, range.most);
}

// A plan may have fixed an axis that another leaves live.
static bool merge_dimensions(rf_contents *contents, const rf_stored_plan *plans, size_t count, rf_pool *pool,
                             rf_error *error) {
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++)
        most += plans[i].manifest.dimension_count;
    rf_dimension *all;
    RF_TRY(contents->dimensions = RF_NEW(pool, all, most, error));
    for (const rf_stored_plan *plan = plans; plan < plans + count; plan++) {
        for (size_t i = 0; i < plan->manifest.dimension_count; i++)
            widen(all, &contents->dimension_count, plan->manifest.dimensions[i].range);
        for (size_t i = 0; i < contents->input_count; i++) {
            const rf_port *port = &plan->manifest.inputs.items[i];
            const char *const *axes = contents->inputs[i].axes;
            for (size_t axis = 0; axis < port->rank; axis++)
                if (axes[axis] && *axes[axis] && port->live[axis] == RF_NONE)
                    widen(all, &contents->dimension_count,
                          (rf_dimension){axes[axis], port->shape[axis], port->shape[axis]});
        }
    }
    return true;
}

bool rf_list_tensors(rf_contents *contents, const rf_stored_plan *plans, size_t count, rf_pool *pool,
                     rf_error *error) {
    rf_tensor *inputs = NULL, *outputs = NULL;
    RF_TRY(merge_ports(&inputs, plans, count, false, pool, error) &&
           merge_ports(&outputs, plans, count, true, pool, error));
    for (size_t i = 0; i < count; i++)
        mark_state(&plans[i].manifest, inputs, outputs);
    contents->input_count = plans->manifest.inputs.count;
    contents->inputs = inputs;
    contents->output_count = plans->manifest.outputs.count;
    contents->outputs = outputs;
    return merge_dimensions(contents, plans, count, pool, error);
}

bool rf_list_plans(rf_contents *contents, rf_stored_plan *plans, size_t count, rf_pool *pool,
                   rf_error *error) {
    rf_plan *shown;
    RF_TRY(contents->plans = RF_NEW(pool, shown, count, error));
    contents->plan_count = count;
    for (size_t i = 0; i < count; i++) {
        const rf_manifest *manifest = &plans[i].manifest;
        const char **names;
        RF_TRY(RF_NEW(pool, names, manifest->dispatch_count, error));
        for (size_t j = 0; j < manifest->dispatch_count; j++)
            names[j] = manifest->dispatches[j].name;
        shown[i] = (rf_plan){plans[i].target.name, manifest->dispatch_count, names, plans[i].manifest_sha256};
        plans[i].shown = &shown[i];
        if (!i || manifest->dispatch_count > contents->dispatch_count) {
            contents->dispatch_count = manifest->dispatch_count;
            contents->dispatch_names = names;
            contents->manifest_sha256 = plans[i].manifest_sha256;
        }
    }
    return true;
}
