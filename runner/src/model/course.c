#include "model/course.h"

// Marks each dispatch at which a run begins, or before which one ends.
static void mark_edges(rf_steps steps, bool *edges) {
    for (size_t i = 0; i < steps.count; i++) {
        const rf_step *step = &steps.items[i];
        edges[step->first] = edges[step->first + step->count] = true;
        mark_edges(step->body, edges);
        mark_edges(step->otherwise, edges);
    }
}

bool rf_course_make(rf_course *course, const rf_manifest *manifest, rf_pool *pool, rf_error *error) {
    *course = (rf_course){.manifest = manifest};
    uint64_t most = 0;
    for (size_t i = 0; i < manifest->dispatch_count; i++)
        most += manifest->dispatches[i].pieces;
    bool *edges;
    RF_TRY(RF_NEW(pool, course->pieces, most, error) && RF_NEW(pool, course->starts, most + 1, error));
    RF_TRY(RF_NEW(pool, course->first_parts, manifest->dispatch_count + 1, error) &&
           RF_NEW(pool, edges, manifest->dispatch_count + 1, error));
    mark_edges(manifest->steps, edges);
    size_t count = 0;
    for (size_t i = 0; i < manifest->dispatch_count; i++) {
        course->first_parts[i] = course->part_count;
        for (size_t number = 0; number < manifest->dispatches[i].pieces; number++) {
            if (!count || number || edges[i] || manifest->dispatches[i].submit ||
                count - course->starts[course->part_count - 1] >= RF_MOST_PIECES_PER_SUBMISSION)
                course->starts[course->part_count++] = count;
            course->pieces[count++] = (rf_piece){i, number};
        }
    }
    course->starts[course->part_count] = count;
    course->first_parts[manifest->dispatch_count] = course->part_count;
    return true;
}

typedef struct {
    const rf_course *course;
    const uint8_t *dimensions, *seen;
    rf_submitter *take;
    void *state;
    rf_error *error;
    rf_submission held;
    size_t piece_count; // in it
    double share;       // likewise
    uint64_t parts_run;
    bool fresh; // no part has run since the words were seen
} walk;

static bool release(walk *at, rf_then then) {
    at->held.then = then;
    RF_TRY(at->take(at->state, &at->held, at->error));
    at->held.count = at->piece_count = 0;
    at->share = 0;
    return true;
}

static bool run(walk *at, const rf_step *step) {
    const rf_course *course = at->course;
    for (size_t part = course->first_parts[step->first];
         part < course->first_parts[step->first + step->count]; part++) {
        const rf_piece first = course->pieces[course->starts[part]];
        const size_t count = course->starts[part + 1] - course->starts[part];
        if (at->held.count &&
            (first.number || course->manifest->dispatches[first.dispatch].submit ||
             at->share + step->share > 1 || at->piece_count + count > RF_MOST_PIECES_PER_SUBMISSION))
            RF_TRY(release(at, RF_THEN_MORE));
        at->held.parts[at->held.count++] = part;
        at->piece_count += count;
        at->share += step->share;
        at->parts_run++;
        at->fresh = false;
    }
    return true;
}

static bool read_word(walk *at, const rf_step *step, int32_t *word) {
    const bool known = rf_dimension_at(at->course->manifest, step->word) != NULL;
    if (!known && !at->fresh) {
        at->held.reader = step;
        RF_TRY(at->fresh = release(at, RF_THEN_READ));
    }
    *word = rf_word(known ? at->dimensions : at->seen, step->word);
    return true;
}

static bool follow(walk *at, rf_steps steps);

static bool repeat(walk *at, const rf_step *step) {
    uint64_t trips = step->trips;
    if (step->word != RF_NONE) {
        int32_t word = 0;
        RF_TRY(read_word(at, step, &word));
        if ((trips = word < 0 ? 0 : (uint64_t)word) > step->trips)
            return rf_fail(at->error, RF_ERROR_INPUT,
                           "the loop around '%.100s' needs %" PRIu64
                           " trips, and was compiled for at most %" PRIu64,
                           rf_first_node(at->course->manifest, step), trips, step->trips);
    }
    // Once a trip has run nothing, so would all the others.
    for (uint64_t before = RF_NONE; trips && before != at->parts_run; trips--) {
        before = at->parts_run;
        RF_TRY(follow(at, step->body));
    }
    return true;
}

static bool loop(walk *at, const rf_step *step) {
    for (uint64_t trip = 0, before = RF_NONE;; trip++) {
        int32_t holds = 0;
        RF_TRY(read_word(at, step, &holds));
        if (!holds)
            return true;
        if (trip == step->trips || before == at->parts_run)
            return rf_fail(at->error, RF_ERROR_INPUT, "%s", step->message);
        before = at->parts_run;
        RF_TRY(follow(at, step->body));
    }
}

static bool follow(walk *at, rf_steps steps) {
    for (size_t i = 0; i < steps.count; i++) {
        const rf_step *step = &steps.items[i];
        int32_t holds = 0;
        if (step->kind == RF_IF)
            RF_TRY(read_word(at, step, &holds) && follow(at, holds ? step->body : step->otherwise));
        else
            RF_TRY(step->kind == RF_RUN      ? run(at, step)
                   : step->kind == RF_REPEAT ? repeat(at, step)
                                             : loop(at, step));
    }
    return true;
}

bool rf_course_follow(const rf_course *course, const uint8_t *dimensions, const uint8_t *seen,
                      rf_submitter *take, void *state, rf_error *error) {
    const rf_manifest *manifest = course->manifest;
    const rf_step all = {.kind = RF_RUN, .count = manifest->dispatch_count};
    walk at = {.course = course,
               .dimensions = dimensions,
               .seen = seen,
               .take = take,
               .state = state,
               .error = error};
    return (manifest->steps.count ? follow(&at, manifest->steps) : run(&at, &all)) &&
           release(&at, RF_THEN_END);
}

const char *rf_first_node(const rf_manifest *manifest, const rf_step *step) {
    const char *node = step->count ? manifest->dispatches[step->first].node : "";
    for (size_t i = 0; !*node && i < step->body.count; i++)
        node = rf_first_node(manifest, &step->body.items[i]);
    for (size_t i = 0; !*node && i < step->otherwise.count; i++)
        node = rf_first_node(manifest, &step->otherwise.items[i]);
    return node;
}
