// The three ways to run a frame: waiting for it, submitting it, and recording it for the application.
#include "frame/frame.h"

bool rf_start_run(rf_frame *frame, rf_error *error) {
    RF_TRY(rf_check_idle(frame, error) && rf_check_state_free(frame->model, frame, error));
    frame->stage = RF_IDLE;
    return rf_choose_setup(frame, error) && rf_prepare_setup(frame, frame->current, error) &&
           rf_write_inputs(frame, error);
}

bool rf_record_ends(rf_frame *frame, rf_error *error) {
    RF_TRY(rf_begin(&frame->stream, &frame->before, false, error));
    rf_record_before(frame, frame->before);
    RF_TRY(rf_end(&frame->stream, frame->before, error) &&
           rf_begin(&frame->stream, &frame->after, false, error));
    rf_record_after(frame, frame->after);
    return rf_end(&frame->stream, frame->after, error);
}

bool rf_follow_steps(const rf_frame *frame, rf_submitter *take, void *state, rf_error *error) {
    const rf_setup *setup = frame->current;
    return rf_course_follow(&setup->plan->course, setup->first_sizes, rf_seen_sizes(setup), take, state,
                            error);
}

bool rf_end_run(rf_frame *frame, rf_error *error) {
    RF_TRY(rf_check_words(frame, error) && rf_read_shapes(frame, error) && rf_read_outputs(frame, error));
    rf_keep_state(frame);
    rf_mark_kept(frame, true);
    return true;
}

typedef struct {
    rf_frame *frame;
    const rf_semaphores *wait, *signal;
    bool begun;
    bool running; // a submission has not been waited for
} progress;

static bool submit(void *state, const rf_submission *submission, rf_error *error) {
    progress *run = state;
    rf_frame *frame = run->frame;
    const rf_then then = submission->then;
    VkCommandBuffer commands[RF_MOST_PIECES_PER_SUBMISSION + 2];
    size_t count = 0;
    if (!run->begun)
        commands[count++] = frame->before;
    for (size_t i = 0; i < submission->count; i++)
        commands[count++] = frame->current->parts[submission->parts[i]];
    if (then != RF_THEN_MORE)
        commands[count++] = then == RF_THEN_READ ? frame->current->peek : frame->after;
    const rf_batch batch = {commands, count, run->begun ? NULL : run->wait,
                            then == RF_THEN_END ? run->signal : NULL, then != RF_THEN_MORE};
    run->begun = true;
    run->running = then != RF_THEN_READ;
    RF_TRY(rf_submit(&frame->stream, &batch, error));
    return then != RF_THEN_READ || (rf_wait(&frame->stream, error) && rf_check_words(frame, error));
}

static bool submit_all(rf_frame *frame, const rf_semaphores *wait, const rf_semaphores *signal,
                       rf_error *error) {
    progress run = {.frame = frame, .wait = wait, .signal = signal};
    rf_mark_kept(frame, false);
    if (rf_record_ends(frame, error) && rf_follow_steps(frame, submit, &run, error)) {
        frame->stage = RF_SUBMITTED;
        return true;
    }
    if (run.running)
        frame->scope.device->vk.QueueWaitIdle(frame->scope.device->queue);
    return false;
}

bool rf_frame_run(rf_frame *frame, rf_error *error) {
    return rf_start_run(frame, error) && submit_all(frame, NULL, NULL, error) &&
           rf_frame_finish(frame, error);
}

static bool refuse_reads(void *state, const rf_submission *submission, rf_error *error) {
    const rf_manifest *manifest = ((const rf_frame *)state)->current->plan->manifest;
    return submission->then != RF_THEN_READ ||
           rf_fail(error, RF_ERROR_INPUT,
                   "the host must read the %s around '%.100s' while the model runs, so it cannot be recorded "
                   "or submitted ahead. Use rf_frame_run.",
                   submission->reader->kind == RF_IF ? "branch" : "loop",
                   rf_first_node(manifest, submission->reader));
}

// It follows the steps once with no device, so that whatever is refused has not been begun.
static bool start_ahead(rf_frame *frame, rf_error *error) {
    return rf_start_run(frame, error) && rf_follow_steps(frame, refuse_reads, frame, error);
}

bool rf_frame_submit_with(rf_frame *frame, const rf_semaphores *wait, const rf_semaphores *signal,
                          rf_error *error) {
    return start_ahead(frame, error) && submit_all(frame, wait, signal, error);
}

bool rf_frame_submit(rf_frame *frame, rf_error *error) {
    return rf_frame_submit_with(frame, NULL, NULL, error);
}

typedef struct {
    const rf_setup *setup;
    VkCommandBuffer commands;
} recording;

static bool record(void *state, const rf_submission *submission, rf_error *error) {
    (void)error;
    const recording *into = state;
    for (size_t i = 0; i < submission->count; i++)
        rf_record_part(into->setup, into->commands, submission->parts[i]);
    return true;
}

bool rf_frame_record(rf_frame *frame, VkCommandBuffer commands, rf_error *error) {
    RF_TRY(start_ahead(frame, error));
    recording into = {frame->current, commands};
    rf_mark_kept(frame, false);
    rf_record_before(frame, commands);
    RF_TRY(rf_follow_steps(frame, record, &into, error));
    rf_record_after(frame, commands);
    frame->stage = RF_RECORDED;
    return true;
}

bool rf_frame_finish(rf_frame *frame, rf_error *error) {
    if (frame->stage == RF_IDLE)
        return rf_fail(
            error, RF_ERROR_INPUT,
            "this frame has no run to finish. Submit or record it first, and bind nothing in between.");
    const bool submitted = frame->stage == RF_SUBMITTED;
    frame->stage = submitted ? RF_IDLE : RF_REPLAYABLE;
    return (!submitted || rf_wait(&frame->stream, error)) && rf_end_run(frame, error);
}
