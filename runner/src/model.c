#include "model.h"

#include <stdlib.h>

// Metal's buffer of timestamps holds 4,096, and the submissions of a timed run are those of any other.
enum { MOST_DISPATCHES_PER_SUBMISSION = 2048 };

static bool cut_submissions(rf_model *model, rf_error *error) {
    const rf_manifest *manifest = model->manifest;
    RF_TRY(RF_NEW(&model->scope.pool, model->starts, manifest->dispatch_count + 2, error));
    size_t count = 1;
    for (size_t i = 1; i < manifest->dispatch_count; i++)
        if (manifest->dispatches[i].submit || i - model->starts[count - 1] >= MOST_DISPATCHES_PER_SUBMISSION)
            model->starts[count++] = i;
    model->starts[count] = manifest->dispatch_count;
    model->submission_count = count;
    return true;
}

static bool record_run(rf_model *model, rf_error *error) {
    RF_TRY(RF_NEW(&model->scope.pool, model->whole_run, model->submission_count, error));
    for (size_t submission = 0; submission < model->submission_count; submission++) {
        RF_TRY(rf_begin(&model->stream, &model->whole_run[submission], error));
        VkCommandBuffer commands = model->whole_run[submission];
        if (submission == 0)
            rf_record_before(model, commands);
        for (size_t i = model->starts[submission]; i < model->starts[submission + 1]; i++) {
            // A new submission orders nothing, so its first dispatch needs its barrier too.
            if (i && model->manifest->dispatches[i].barrier)
                rf_compute_barrier(&model->device->vk, commands);
            rf_record_dispatch(model, commands, i);
        }
        if (submission + 1 == model->submission_count)
            rf_record_after(model, commands);
        RF_TRY(rf_end(&model->stream, commands, error));
    }
    return true;
}

rf_model *rf_model_make(rf_device *device, const rf_manifest *manifest, rf_bundle *bundle, rf_error *error) {
    rf_model *model = malloc(sizeof *model);
    if (!model) {
        rf_out_of_memory(error);
        return NULL;
    }
    *model = (rf_model){.scope = {.device = device}, .device = device, .manifest = manifest};
    if (rf_place_buffers(model, bundle, error) && rf_place_ports(model, error) &&
        rf_make_pipelines(model, error) && rf_bind_dispatches(model, error) &&
        rf_stream_open(&model->stream, &model->scope, error) && cut_submissions(model, error) &&
        record_run(model, error))
        return model;
    rf_model_close(model);
    return NULL;
}

rf_model *rf_model_load(rf_device *device, rf_bundle *bundle, rf_error *error) {
    if (!rf_check_requirements(device, &bundle->manifest, error))
        return NULL;
    return rf_model_make(device, &bundle->manifest, bundle, error);
}

bool rf_model_run(rf_model *model, const void *const *inputs, void *const *outputs, rf_error *error) {
    return rf_write_inputs(model, inputs, error) &&
           rf_execute(&model->stream, model->whole_run, model->submission_count, error) &&
           rf_read_outputs(model, outputs, error);
}

void rf_model_close(rf_model *model) {
    if (model)
        rf_scope_close(&model->scope);
    free(model);
}
