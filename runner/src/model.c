#include "model.h"

#include <stdlib.h>

// Metal's buffer of timestamps holds 4,096, and the submissions of a timed run are those of any other.
enum { MOST_DISPATCHES_PER_SUBMISSION = 2048 };

static bool list_pieces(rf_model *model, rf_error *error) {
    const rf_manifest *manifest = model->manifest;
    uint64_t count = 0;
    for (size_t i = 0; i < manifest->dispatch_count; i++)
        count += manifest->dispatches[i].pieces;
    RF_TRY(RF_NEW(&model->scope.pool, model->pieces, count, error));
    for (size_t i = 0; i < manifest->dispatch_count; i++)
        for (size_t number = 0; number < manifest->dispatches[i].pieces; number++)
            model->pieces[model->piece_count++] = (rf_piece){i, number};
    return true;
}

static bool cut_submissions(rf_model *model, rf_error *error) {
    RF_TRY(list_pieces(model, error) &&
           RF_NEW(&model->scope.pool, model->starts, model->piece_count + 2, error));
    size_t count = 1;
    for (size_t i = 1; i < model->piece_count; i++)
        if (model->manifest->dispatches[model->pieces[i].dispatch].submit || model->pieces[i].number ||
            i - model->starts[count - 1] >= MOST_DISPATCHES_PER_SUBMISSION)
            model->starts[count++] = i;
    model->starts[count] = model->piece_count;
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
            const rf_piece piece = model->pieces[i];
            // A new submission orders nothing, so its first dispatch needs its barrier too.
            if (piece.number || (i && model->manifest->dispatches[piece.dispatch].barrier))
                rf_compute_barrier(&model->device->vk, commands);
            rf_record_piece(model, commands, piece);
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
    if (!rf_probe_needs(device, &bundle->manifest.requirements, error) ||
        !rf_check_requirements(device, &bundle->manifest, error))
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
