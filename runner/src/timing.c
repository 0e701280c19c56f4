// Times each dispatch in place: by timestamps where they can be believed, else by the host's clock.
// It follows ridgefuse/runtime/timing.py, so that a calibration means the same through either.
#include <math.h>
#include <stdlib.h>

#include "model.h"

static const double LONG_RUN_MS =
    5;                 // beyond this, submitting and waking up are a small part of the wall time
enum { ATTEMPTS = 3 }; // one disagreement with the wall clock may be the host's scheduler
// Stamps with no work between them end each submission. They show what a stamp itself costs.
enum { IDLE_STAMPS = 5 };

static bool wall_ms(rf_model *model, const VkCommandBuffer *commands, size_t count, double *ms,
                    rf_error *error) {
    double start_ms = rf_now_ms();
    RF_TRY(rf_execute(&model->stream, commands, count, error));
    *ms = rf_now_ms() - start_ms;
    return true;
}

static bool record_once(const rf_model *model, VkCommandBuffer *kept,
                        void (*record)(const rf_model *, VkCommandBuffer), rf_error *error) {
    if (*kept)
        return true;
    VkCommandBuffer commands;
    RF_TRY(rf_begin(&model->stream, &commands, error));
    if (record)
        record(model, commands);
    RF_TRY(rf_end(&model->stream, commands, error));
    *kept = commands;
    return true;
}

static uint32_t stamp_count(const rf_model *model, size_t submission) {
    // Each submission has a first stamp of its own, so the gaps between them count for no kernel.
    return (uint32_t)(model->starts[submission + 1] - model->starts[submission]) + 1 + IDLE_STAMPS;
}

static bool record_stamped(rf_model *model, rf_error *error) {
    const rf_vk *vk = &model->device->vk;
    rf_pool *memory = &model->scope.pool;
    rf_timer *timer = &model->timer;
    VkCommandBuffer *stamped;
    RF_TRY(RF_NEW(memory, stamped, model->submission_count, error));
    RF_TRY(RF_NEW(memory, timer->pools, model->submission_count, error));
    RF_TRY(RF_NEW(memory, timer->stamps, model->piece_count + 1 + IDLE_STAMPS, error));
    for (size_t i = 0; i < model->submission_count; i++) {
        const VkQueryPoolCreateInfo description = {
            .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
            .queryType = VK_QUERY_TYPE_TIMESTAMP,
            .queryCount = stamp_count(model, i),
        };
        RF_TRY(RF_CREATE(&model->scope, QueryPool, &description, &timer->pools[i], error));
        RF_TRY(rf_begin(&model->stream, &stamped[i], error));
        vk->CmdResetQueryPool(stamped[i], timer->pools[i], 0, description.queryCount);
        rf_full_barrier(vk, stamped[i]);
        vk->CmdWriteTimestamp(stamped[i], VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer->pools[i], 0);
        for (uint32_t slot = 1; slot < description.queryCount; slot++) {
            if (slot < description.queryCount - IDLE_STAMPS)
                rf_record_piece(model, stamped[i], model->pieces[model->starts[i] + slot - 1]);
            rf_compute_barrier(vk, stamped[i]);
            vk->CmdWriteTimestamp(stamped[i], VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer->pools[i], slot);
        }
        RF_TRY(rf_end(&model->stream, stamped[i], error));
    }
    timer->stamped = stamped;
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The dispatches' times have their stamps in them; `stamp_ms` is a stamp's own.
static bool by_timestamps(rf_model *model, double *dispatch_ms, double *stamp_ms, double *total_ms,
                          rf_error *error) {
    const rf_physical *physical = &model->device->physical;
    rf_timer *timer = &model->timer;
    RF_TRY(wall_ms(model, timer->stamped, model->submission_count, total_ms, error));
    uint64_t mask = UINT64_MAX >> (64 - rf_min(physical->timestamp_bits, 64)); // the counter wraps
    for (size_t i = 0; i < model->manifest->dispatch_count; i++)
        dispatch_ms[i] = 0;
    const rf_piece *piece = model->pieces;
    for (size_t i = 0; i < model->submission_count; i++) {
        // The fence has passed, so a stamp that is not ready never will be: it stays 0, and is caught.
        uint32_t count = stamp_count(model, i);
        for (uint32_t slot = 0; slot < count; slot++)
            timer->stamps[slot] = 0;
        RF_TRY(RF_DEVICE_CALL(model->device, error, GetQueryPoolResults, timer->pools[i], 0, count,
                              8 * (size_t)count, timer->stamps, 8, VK_QUERY_RESULT_64_BIT));
        double idle_ms[IDLE_STAMPS] = {0}, *idle = idle_ms;
        for (uint32_t slot = 1; slot < count; slot++) {
            uint64_t ticks = (timer->stamps[slot] - timer->stamps[slot - 1]) & mask;
            double *place = slot < count - IDLE_STAMPS ? &dispatch_ms[piece++->dispatch] : idle++;
            *place += (double)ticks * physical->properties.limits.timestampPeriod / 1e6;
        }
        qsort(idle_ms, IDLE_STAMPS, sizeof *idle_ms, ascending);
        *stamp_ms += idle_ms[IDLE_STAMPS / 2] / (double)model->submission_count;
    }
    return true;
}

static bool believe(rf_device *device, const double *dispatch_ms, size_t count, double whole_ms) {
    double sum_ms = 0;
    size_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        sum_ms += dispatch_ms[i];
        zeros += dispatch_ms[i] == 0;
    }
    if (sum_ms > 1.05 * whole_ms + 0.01) // too long a period, or a stamp that went backwards
        return false;
    if (2 * zeros >= count) // all taken at one moment
        return false;
    device->clock_confirmed |= whole_ms >= LONG_RUN_MS && sum_ms >= 0.8 * whole_ms;
    return device->clock_confirmed || whole_ms < LONG_RUN_MS || sum_ms >= 0.25 * whole_ms;
}

static bool record_singles(rf_model *model, rf_error *error) {
    VkCommandBuffer *singles;
    RF_TRY(RF_NEW(&model->scope.pool, singles, model->piece_count, error));
    for (size_t i = 0; i < model->piece_count; i++) {
        RF_TRY(rf_begin(&model->stream, &singles[i], error));
        rf_compute_barrier(&model->device->vk, singles[i]);
        rf_record_piece(model, singles[i], model->pieces[i]);
        RF_TRY(rf_end(&model->stream, singles[i], error));
    }
    model->timer.singles = singles;
    return true;
}

static bool by_submissions(rf_model *model, double *dispatch_ms, double *total_ms, rf_error *error) {
    rf_timer *timer = &model->timer;
    RF_TRY((timer->singles || record_singles(model, error)) &&
           record_once(model, &timer->empty, NULL, error));
    double floor_ms = INFINITY, ms = 0;
    for (int i = 0; i < ATTEMPTS; i++) {
        RF_TRY(wall_ms(model, &timer->empty, 1, &ms, error));
        floor_ms = fmin(floor_ms, ms);
    }
    *total_ms = 0;
    const VkCommandBuffer *singles = timer->singles;
    for (size_t i = 0; i < model->manifest->dispatch_count; i++) {
        size_t pieces = (size_t)model->manifest->dispatches[i].pieces;
        RF_TRY(wall_ms(model, singles, pieces, &ms, error));
        singles += pieces;
        // Noise may put a short kernel under the cost of an empty submission, but none is free.
        dispatch_ms[i] = fmax(ms - floor_ms, 0.05 * ms);
        *total_ms += ms;
    }
    return true;
}

static bool upload(rf_model *model, const void *const *inputs, double *ms, rf_error *error) {
    double start_ms = rf_now_ms();
    RF_TRY(rf_write_inputs(model, inputs, error) &&
           rf_execute(&model->stream, &model->timer.before, 1, error));
    *ms = rf_now_ms() - start_ms;
    return true;
}

bool rf_model_time(rf_model *model, const void *const *inputs, void *const *outputs, double *dispatch_ms,
                   rf_timing *timing, rf_error *error) {
    const rf_physical *physical = &model->device->physical;
    size_t count = model->manifest->dispatch_count;
    rf_timer *timer = &model->timer;
    *timing = (rf_timing){0};
    RF_TRY(record_once(model, &timer->before, rf_record_before, error));
    RF_TRY(record_once(model, &timer->after, rf_record_after, error));

    bool has_stamps = physical->timestamp_bits && physical->properties.limits.timestampPeriod > 0;
    int attempts = has_stamps && count && !timer->distrusts_stamps ? ATTEMPTS : 0;
    while (attempts-- && !timing->by_timestamps) {
        RF_TRY((timer->stamped || record_stamped(model, error)) &&
               upload(model, inputs, &timing->upload_ms, error));
        double stamp_ms = 0;
        RF_TRY(by_timestamps(model, dispatch_ms, &stamp_ms, &timing->wall_ms, error));
        timing->by_timestamps = believe(model->scope.device, dispatch_ms, count, timing->wall_ms);
        // Noise may put a short kernel under the cost of a stamp, but none is free.
        for (size_t i = 0; i < count; i++)
            dispatch_ms[i] = fmax(dispatch_ms[i] - stamp_ms, dispatch_ms[i] / 4);
    }
    if (!timing->by_timestamps) {
        timer->distrusts_stamps = true;
        RF_TRY(upload(model, inputs, &timing->upload_ms, error));
        RF_TRY(by_submissions(model, dispatch_ms, &timing->wall_ms, error));
    }
    double start_ms = rf_now_ms();
    RF_TRY(rf_execute(&model->stream, &timer->after, 1, error) && rf_read_outputs(model, outputs, error));
    timing->download_ms = rf_now_ms() - start_ms;
    return true;
}
