#include "loading.h"

#include <stdlib.h>

#include "frame/frame.h"

static bool load(rf_model *model, const rf_stored_plan *plans, rf_error *error) {
    rf_pool *pool = &model->scope.pool;
    rf_stored_plan *own;
    RF_TRY(RF_NEW(pool, own, model->plan_count, error) &&
           RF_NEW(pool, model->plans, model->plan_count, error));
    for (size_t i = 0; i < model->plan_count; i++) {
        own[i] = plans[i];
        model->plans[i] = (rf_loaded_plan){.stored = &own[i], .manifest = &own[i].manifest};
    }
    RF_TRY(rf_place_model_buffers(model, error) && rf_find_state(model, error));
    for (rf_loaded_plan *plan = model->plans; plan < model->plans + model->plan_count; plan++)
        RF_TRY(rf_make_pipelines(model, plan, error) &&
               rf_course_make(&plan->course, plan->manifest, pool, error));
    return rf_model_frame(model, 0, error) != NULL;
}

rf_model *rf_model_make(rf_device *device, const rf_contents *contents, const rf_stored_plan *plans,
                        size_t count, rf_bundle *bundle, rf_error *error) {
    rf_model *model = malloc(sizeof *model);
    if (model)
        *model = (rf_model){
            .scope = {.device = device}, .bundle = bundle, .contents = contents, .plan_count = count};
    if (model ? load(model, plans, error) : rf_out_of_memory(error))
        return model;
    rf_model_close(model);
    return NULL;
}

const char *rf_model_target(const rf_model *model) {
    return model->plans->stored->target.name;
}

bool rf_model_run(rf_model *model, const void *const *inputs, void *const *outputs, rf_error *error) {
    return rf_bind_words(model->frames[0], inputs, outputs, error) && rf_frame_run(model->frames[0], error);
}

bool rf_model_time(rf_model *model, const void *const *inputs, void *const *outputs, double *dispatch_ms,
                   rf_timing *timing, rf_error *error) {
    return rf_bind_words(model->frames[0], inputs, outputs, error) &&
           rf_frame_time(model->frames[0], dispatch_ms, timing, error);
}

void rf_model_close(rf_model *model) {
    if (!model)
        return;
    for (size_t i = 0; i < RF_MOST_FRAMES; i++)
        rf_frame_close(model->frames[i]);
    rf_scope_close(&model->scope);
    free(model);
}
