// Times each dispatch in place: by timestamps where they can be believed, else by the host's clock.
// It records what ridgefuse/runtime/timing.py does, so that a calibration means the same through either.
#include <math.h>

#include "frame/frame.h"
#include "frame/policy.h"

enum { ATTEMPTS = 3 }; // one disagreement with the wall clock may be the host's scheduler
enum { MOST_STAMPS = 1 + RF_MOST_PIECES_PER_SUBMISSION + RF_IDLE_STAMPS };

// One timed run.
typedef struct {
    rf_frame *frame;
    rf_timing *timing;
    const rf_reading **end; // of the list of readings
    double *scratch;
} trial;

// Ends the timer's commands, and runs them.
static bool wall_ms(rf_frame *frame, double *ms, rf_error *error) {
    RF_TRY(rf_end(&frame->stream, frame->timer.commands, error));
    double start_ms = rf_now_ms();
    RF_TRY(rf_execute(&frame->stream, frame->timer.commands, error));
    *ms = rf_now_ms() - start_ms;
    return true;
}

static bool begin(rf_frame *frame, rf_error *error) {
    return rf_begin(&frame->stream, &frame->timer.commands, false, error);
}

static bool look(rf_frame *frame, rf_then then, rf_error *error) {
    return then != RF_THEN_READ ||
           (rf_execute(&frame->stream, frame->current->peek, error) && rf_check_words(frame, error));
}

static bool open_stamps(rf_frame *frame, rf_error *error) {
    const VkQueryPoolCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
        .queryType = VK_QUERY_TYPE_TIMESTAMP,
        .queryCount = MOST_STAMPS,
    };
    VkQueryPool pool = frame->timer.pool;
    RF_TRY(pool || RF_CREATE(&frame->scope, QueryPool, &description, &pool, error));
    frame->timer.pool = pool;
    return true;
}

// Each submission has a first stamp of its own, so the gaps between them count for no kernel.
static void record_stamped(const rf_frame *frame, const rf_piece *const *pieces, uint32_t count) {
    const rf_vk *vk = &frame->scope.device->vk;
    const rf_timer *timer = &frame->timer;
    const VkPipelineStageFlagBits end = VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
    vk->CmdResetQueryPool(timer->commands, timer->pool, 0, 1 + count + RF_IDLE_STAMPS);
    rf_full_barrier(vk, timer->commands);
    vk->CmdWriteTimestamp(timer->commands, end, timer->pool, 0);
    for (uint32_t i = 0; i < count + RF_IDLE_STAMPS; i++) {
        if (i < count) {
            rf_record_piece(frame->current, timer->commands, *pieces[i]);
            rf_record_barrier(frame->current, timer->commands, pieces[i],
                              i + 1 < count ? pieces[i + 1] : NULL);
        } else {
            rf_compute_barrier(vk, timer->commands, false);
        }
        vk->CmdWriteTimestamp(timer->commands, end, timer->pool, 1 + i);
    }
}

static uint32_t list_pieces(const rf_course *course, const rf_submission *submission,
                            const rf_piece **pieces) {
    uint32_t count = 0;
    for (const size_t *part = submission->parts; part < submission->parts + submission->count; part++)
        for (size_t i = course->starts[*part]; i < course->starts[*part + 1]; i++)
            pieces[count++] = &course->pieces[i];
    return count;
}

// Runs the timer's commands, which hold these pieces, and adds their reading to the list.
static rf_reading *take_reading(trial *run, const rf_piece *const *pieces, uint32_t count, rf_error *error) {
    rf_pool *pool = &run->frame->timer.readings;
    rf_reading *reading;
    size_t *dispatches;
    if (!RF_NEW(pool, reading, 1, error) || !RF_NEW(pool, dispatches, count, error) ||
        !wall_ms(run->frame, &reading->wall_ms, error))
        return NULL;
    for (uint32_t i = 0; i < count; i++)
        dispatches[i] = pieces[i]->dispatch;
    reading->dispatch_count = count;
    reading->dispatches = dispatches;
    run->timing->wall_ms += reading->wall_ms;
    *run->end = reading;
    run->end = &reading->next;
    return reading;
}

static bool stamp(trial *run, const rf_piece *const *pieces, uint32_t count, rf_error *error) {
    rf_frame *frame = run->frame;
    const uint32_t slots = 1 + count + RF_IDLE_STAMPS;
    rf_reading *reading;
    uint64_t *stamps;
    RF_TRY(begin(frame, error));
    record_stamped(frame, pieces, count);
    RF_TRY((reading = take_reading(run, pieces, count, error)) &&
           RF_NEW(&frame->timer.readings, stamps, slots, error));
    reading->stamp_count = slots;
    reading->stamps = stamps;
    // The fence has passed, so a stamp that is not ready never will be: it stays 0, and is caught.
    return RF_DEVICE_CALL(frame->scope.device, error, GetQueryPoolResults, frame->timer.pool, 0, slots,
                          slots * sizeof *stamps, stamps, sizeof *stamps, VK_QUERY_RESULT_64_BIT);
}

static bool submit_alone(trial *run, const rf_piece *piece, rf_error *error) {
    rf_frame *frame = run->frame;
    RF_TRY(begin(frame, error));
    rf_record_barrier(frame->current, frame->timer.commands, NULL, piece);
    rf_record_piece(frame->current, frame->timer.commands, *piece);
    return take_reading(run, &piece, 1, error) != NULL;
}

static bool time_submission(void *state, const rf_submission *submission, rf_error *error) {
    trial *run = state;
    const rf_piece *pieces[RF_MOST_PIECES_PER_SUBMISSION];
    const uint32_t count = list_pieces(&run->frame->current->plan->course, submission, pieces);
    if (run->timing->by_timestamps)
        RF_TRY(!count || stamp(run, pieces, count, error));
    for (uint32_t i = 0; !run->timing->by_timestamps && i < count; i++)
        RF_TRY(submit_alone(run, pieces[i], error));
    return look(run->frame, submission->then, error);
}

static bool time_empty_submission(rf_frame *frame, double *least_ms, rf_error *error) {
    *least_ms = INFINITY;
    for (int i = 0; i < ATTEMPTS; i++) {
        double ms = 0;
        RF_TRY(begin(frame, error) && wall_ms(frame, &ms, error));
        *least_ms = fmin(*least_ms, ms);
    }
    return true;
}

// A whole run, but for its outputs' copies.
static bool attempt(trial *run, bool by_timestamps, rf_error *error) {
    rf_frame *frame = run->frame;
    rf_timing *timing = run->timing;
    const rf_physical *physical = &frame->scope.device->physical;
    *timing = (rf_timing){.by_timestamps = by_timestamps,
                          .stamp_bits = physical->timestamp_bits,
                          .stamp_period_ns = physical->properties.limits.timestampPeriod};
    run->end = &timing->readings;
    rf_pool_free(&frame->timer.readings);
    RF_TRY(RF_NEW(&frame->timer.readings, run->scratch, frame->model->contents->dispatch_count, error));
    RF_TRY(by_timestamps ? open_stamps(frame, error)
                         : time_empty_submission(frame, &timing->empty_ms, error));
    const double start_ms = rf_now_ms();
    RF_TRY(rf_start_run(frame, error) && rf_record_ends(frame, error) &&
           rf_execute(&frame->stream, frame->before, error));
    timing->upload_ms = rf_now_ms() - start_ms;
    rf_mark_kept(frame, false);
    return rf_follow_steps(frame, time_submission, run, error);
}

static bool time_kernels(trial *run, rf_error *error) {
    rf_frame *frame = run->frame;
    rf_device *device = frame->scope.device;
    const size_t count = frame->model->contents->dispatch_count;
    const bool has_stamps =
        device->physical.timestamp_bits && device->physical.properties.limits.timestampPeriod > 0;
    for (int left = has_stamps && count && !frame->timer.distrusts_stamps ? ATTEMPTS : 0; left; left--) {
        RF_TRY(attempt(run, true, error));
        if (rf_believe_stamps(run->timing, run->scratch, count, &device->clock_confirmed))
            return true;
    }
    frame->timer.distrusts_stamps = true;
    return attempt(run, false, error);
}

bool rf_frame_time(rf_frame *frame, double *dispatch_ms, rf_timing *timing, rf_error *error) {
    trial run = {.frame = frame, .timing = timing};
    RF_TRY(rf_check_inputs_last(frame, error) && time_kernels(&run, error));
    rf_dispatch_times(timing, dispatch_ms, run.scratch, frame->model->contents->dispatch_count);
    const double start_ms = rf_now_ms();
    RF_TRY(rf_execute(&frame->stream, frame->after, error) && rf_end_run(frame, error));
    timing->download_ms = rf_now_ms() - start_ms;
    return true;
}
