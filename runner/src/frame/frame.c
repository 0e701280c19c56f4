#include "frame/frame.h"

#include <stdlib.h>

static bool record_setup(rf_setup *setup, rf_error *error) {
    const rf_vk *vk = &setup->bound.device->vk;
    const size_t count = setup->plan->course.part_count;
    rf_stream stream;
    RF_TRY(rf_stream_open(&stream, &setup->bound, error) &&
           RF_NEW(&setup->bound.pool, setup->parts, count, error));
    for (size_t i = 0; i < count; i++) {
        RF_TRY(rf_begin(&stream, &setup->parts[i], setup->plan->manifest->steps.count > 0, error));
        rf_record_part(setup, setup->parts[i], i);
        RF_TRY(rf_end(&stream, setup->parts[i], error));
    }
    setup->peek = VK_NULL_HANDLE;
    RF_TRY(rf_begin(&stream, &setup->peek, false, error));
    rf_full_barrier(vk, setup->peek);
    if (rf_record_word_copies(setup, setup->peek))
        rf_full_barrier(vk, setup->peek);
    return rf_end(&stream, setup->peek, error);
}

bool rf_prepare_setup(rf_frame *frame, rf_setup *setup, rf_error *error) {
    if (!setup->ready) {
        rf_scope_close(&setup->bound);
        setup->ready = rf_adopt_buffers(frame, setup, error) && rf_bind_dispatches(setup, error) &&
                       record_setup(setup, error);
    }
    return setup->ready;
}

static bool make_setup(rf_frame *frame, rf_setup *setup, const rf_loaded_plan *plan, rf_error *error) {
    rf_pool *pool = &frame->scope.pool;
    const size_t count = plan->manifest->buffer_count;
    *setup = (rf_setup){.plan = plan, .bound = {.device = frame->scope.device}};
    RF_TRY(RF_NEW(pool, setup->own, count, error) && RF_NEW(pool, setup->regions, count, error));
    RF_TRY(RF_NEW(pool, setup->uploads, count, error) && RF_NEW(pool, setup->downloads, count, error));
    return rf_place_frame_buffers(frame->model, plan, &frame->scope, setup->own, error) &&
           rf_place_words(frame, setup, error) && rf_prepare_setup(frame, setup, error);
}

static bool open_frame(rf_frame *frame, rf_model *model, rf_error *error) {
    *frame = (rf_frame){.scope = {.device = model->scope.device}, .model = model};
    RF_TRY(rf_stream_open(&frame->stream, &frame->scope, error) && rf_make_bindings(frame, error));
    RF_TRY(RF_NEW(&frame->scope.pool, frame->setups, model->plan_count, error));
    for (size_t i = 0; i < model->plan_count; i++)
        RF_TRY(make_setup(frame, &frame->setups[i], &model->plans[i], error));
    return true;
}

rf_frame *rf_model_frame(rf_model *model, size_t number, rf_error *error) {
    if (number >= RF_MOST_FRAMES) {
        rf_fail(error, RF_ERROR_INPUT, "a model has the frames 0 to %d, and no frame %zu", RF_MOST_FRAMES - 1,
                number);
        return NULL;
    }
    if (!model->frames[number]) {
        rf_frame *frame = malloc(sizeof *frame);
        if (frame ? open_frame(frame, model, error) : rf_out_of_memory(error))
            model->frames[number] = frame;
        else
            rf_frame_close(frame);
    }
    return model->frames[number];
}

const rf_plan *rf_frame_plan(const rf_frame *frame) {
    return frame->current ? frame->current->plan->stored->shown : NULL;
}

void rf_frame_close(rf_frame *frame) {
    if (!frame)
        return;
    rf_error ignored;
    if (frame->stage == RF_SUBMITTED)
        rf_wait(&frame->stream, &ignored);
    for (size_t i = 0; frame->setups && i < frame->model->plan_count; i++)
        rf_scope_close(&frame->setups[i].bound);
    rf_close_kept(frame);
    rf_pool_free(&frame->timer.readings);
    rf_scope_close(&frame->scope);
    free(frame);
}
