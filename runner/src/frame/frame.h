// A frame: the memory, bindings and commands of one run at a time. Its kernels' commands are recorded once,
// and a run only replays them. Each part below is made and used by the file that is named beside it.
#pragma once

#include "model/model.h"

// It is in the device's pool, so that a frame can tell that its model has been closed.
struct rf_device_tensor {
    const rf_device *device;
    const rf_tensor *tensor; // the output that it takes, or NULL once it is closed
    rf_vulkan_buffer range;
    uint64_t *shape;
    bool filled;
};

// What the application has bound to an input or output.
typedef struct {
    const rf_type *type;          // NULL if it has bound nothing
    uint8_t *data;                // an input's is never written
    rf_vulkan_buffer device;      // if its `buffer` is not null
    const uint64_t *room;         // the extents that give that range its strides
    const rf_device_tensor *kept; // if that range is one
    size_t bytes;
    uint64_t *asked; // the shape that it set
    uint64_t *shape; // of the last run
} rf_bound;

// A plan in a frame. Its arrays have an item for each buffer, but for `sets` and `parts`.
typedef struct {
    const rf_loaded_plan *plan;
    rf_region *own;                 // the model's or the frame's (buffers.c)
    rf_region *regions;             // the same, but for the application's buffers that kernels use in place
    rf_region *uploads, *downloads; // staging memory, made when it is first needed (ports.c)
    uint8_t *first_sizes;           // the sizes buffer as a run finds it (shapes.c)
    bool ready;                     // what follows is up to date with the bindings
    rf_scope bound;                 // which owns it
    VkDescriptorSet *sets;          // for each dispatch (dispatches.c)
    VkCommandBuffer *parts;
    VkCommandBuffer peek; // after it the host can read the status and the sizes
} rf_setup;

// Made on first use, since most models are never timed.
typedef struct {
    bool distrusts_stamps;
    VkCommandBuffer commands;
    VkQueryPool pool;
    rf_pool readings; // of the last timed run
} rf_timer;

struct rf_frame {
    rf_scope scope;
    rf_model *model;
    rf_stream stream;
    rf_bound *inputs, *outputs;    // (bindings.c)
    rf_device_tensor **kept;       // for each output, once it has been asked for (tensors.c)
    rf_setup *setups;              // for each plan
    rf_setup *current;             // that of the last run
    VkCommandBuffer before, after; // what that run copies in and out
    // The application may replay recorded commands, so a frame can be finished again and again.
    enum { RF_IDLE, RF_SUBMITTED, RF_RECORDED, RF_REPLAYABLE } stage;
    rf_timer timer; // (timing.c)
};

// frame.c

void rf_frame_close(rf_frame *frame);
// Puts the application's buffers in place, binds the dispatches and records them, unless that has been done.
bool rf_prepare_setup(rf_frame *frame, rf_setup *setup, rf_error *error);

// bindings.c

bool rf_make_bindings(rf_frame *frame, rf_error *error);
bool rf_bind_words(rf_frame *frame, const void *const *inputs, void *const *outputs, rf_error *error);
// Refuses a frame that is running, and a name that it lacks.
bool rf_find_port(const rf_frame *frame, bool is_output, const char *name, size_t *place, rf_error *error);
void rf_replace_binding(rf_frame *frame, rf_bound *bound, rf_bound given);
// Refuses a frame that is running.
bool rf_check_idle(const rf_frame *frame, rf_error *error);

// runs.c

// Chooses the plan, and writes the host's inputs.
bool rf_start_run(rf_frame *frame, rf_error *error);
// Records `before` and `after`.
bool rf_record_ends(rf_frame *frame, rf_error *error);
bool rf_follow_steps(const rf_frame *frame, rf_submitter *take, void *state, rf_error *error);
// Once all its commands have ended: reports faults, reads the outputs and notes how the caches have grown.
bool rf_end_run(rf_frame *frame, rf_error *error);

// shapes.c

// Makes `current` the first plan that holds the inputs' shapes, and writes its dimensions.
bool rf_choose_setup(rf_frame *frame, rf_error *error);
// Takes the outputs' shapes from the sizes that the run left.
bool rf_read_shapes(rf_frame *frame, rf_error *error);

// state.c

bool rf_find_state(rf_model *model, rf_error *error);
// Refuses to change the caches while a frame other than `allowed` is using them.
bool rf_check_state_free(const rf_model *model, const rf_frame *allowed, rf_error *error);
void rf_keep_state(const rf_frame *frame);

// tensors.c

// Refuses a device tensor that cannot be read as that input.
bool rf_check_filled(const rf_device_tensor *kept, const char *input, rf_error *error);
// Marks those that the frame's run writes as whole, or as not.
void rf_mark_kept(const rf_frame *frame, bool filled);
void rf_close_kept(const rf_frame *frame);

// words.c

bool rf_place_words(rf_frame *frame, rf_setup *setup, rf_error *error);
void rf_record_first_words(const rf_setup *setup, VkCommandBuffer commands);
// The copies that bring the status and the sizes to the host. It says whether there are any.
bool rf_record_word_copies(const rf_setup *setup, VkCommandBuffer commands);
// Makes the words visible, and fails with the first fault that they report.
bool rf_check_words(const rf_frame *frame, rf_error *error);
// The sizes buffer as the host sees it, or NULL.
const uint8_t *rf_seen_sizes(const rf_setup *setup);

// ports.c

// Sets `regions` to the application's buffers where it can, and refuses those that cannot be copied either.
bool rf_adopt_buffers(const rf_frame *frame, rf_setup *setup, rf_error *error);
// Refuses a frame whose run overwrites its own inputs.
bool rf_check_inputs_last(const rf_frame *frame, rf_error *error);
bool rf_write_inputs(rf_frame *frame, rf_error *error);
void rf_record_before(const rf_frame *frame, VkCommandBuffer commands);
void rf_record_after(const rf_frame *frame, VkCommandBuffer commands);
bool rf_read_outputs(rf_frame *frame, rf_error *error);

// The buffer's own region where the host can use that quickly, and else its staging memory.
static inline const rf_region *rf_host_side(const rf_setup *setup, const rf_region *staging,
                                            uint64_t buffer) {
    return setup->own[buffer].cached ? &setup->own[buffer] : &staging[buffer];
}

// dispatches.c

bool rf_bind_dispatches(rf_setup *setup, rf_error *error);
void rf_record_piece(const rf_setup *setup, VkCommandBuffer commands, rf_piece piece);
// The barrier between two pieces. `earlier` is NULL where it may be any, and `later` where none follows.
void rf_record_barrier(const rf_setup *setup, VkCommandBuffer commands, const rf_piece *earlier,
                       const rf_piece *later);
void rf_record_part(const rf_setup *setup, VkCommandBuffer commands, size_t part);
