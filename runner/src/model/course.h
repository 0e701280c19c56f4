// A manifest's steps, followed and cut into submissions of a bounded length. It needs no Vulkan, and follows
// ridgefuse/runtime/steps.py.
#pragma once

#include "bundle/manifest.h"

// Metal's buffer of timestamps holds 4,096, and the submissions of a timed run are those of any other.
enum { RF_MOST_PIECES_PER_SUBMISSION = 2048 };

// A range of a dispatch's workgroups. Most dispatches have only one.
typedef struct {
    size_t dispatch, number;
} rf_piece;

// A part is as many pieces in a row as always go into one submission. It is one command buffer.
typedef struct {
    const rf_manifest *manifest;
    rf_piece *pieces;
    size_t part_count;
    size_t *starts;      // each part's first piece, and then the number of pieces
    size_t *first_parts; // of each dispatch that begins one, and then the number of parts
} rf_course;

// What follows a submission: another at once, the host's reading of a word, or nothing.
typedef enum { RF_THEN_MORE, RF_THEN_READ, RF_THEN_END } rf_then;

typedef struct {
    size_t count;
    size_t parts[RF_MOST_PIECES_PER_SUBMISSION];
    rf_then then;
    const rf_step *reader; // the step whose word is then read
} rf_submission;

typedef bool rf_submitter(void *state, const rf_submission *submission, rf_error *error);

bool rf_course_make(rf_course *course, const rf_manifest *manifest, rf_pool *pool, rf_error *error);
// `dimensions` holds the sizes buffer's words as the host wrote them. `seen` must hold them as the device
// left them, whenever a submission that is followed by a read has been taken.
bool rf_course_follow(const rf_course *course, const uint8_t *dimensions, const uint8_t *seen,
                      rf_submitter *take, void *state, rf_error *error);
// The first ONNX node that a step runs, or an empty text.
const char *rf_first_node(const rf_manifest *manifest, const rf_step *step);

static inline int32_t rf_word(const uint8_t *words, uint64_t offset) {
    int32_t word;
    memcpy(&word, words + offset, sizeof word);
    return word;
}
