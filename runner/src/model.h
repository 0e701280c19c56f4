// A model loaded on a device: its commands are recorded once, and a run only replays them.
// Each part below is made and used by the file that is named beside it.
#pragma once

#include "bundle.h"
#include "commands.h"
#include "regions.h"

enum { RF_MOST_ADDRESSES = 16 }; // they fill the 128 bytes of push constants that every device has

typedef struct {
    VkPipeline handle;
    VkPipelineLayout layout;
    VkDescriptorSetLayout set_layout;
} rf_pipeline;

// A range of a dispatch's workgroups. Most dispatches have only one.
typedef struct {
    size_t dispatch, number;
} rf_piece;

// Its commands are recorded on first use, since most models are never timed.
typedef struct {
    bool distrusts_stamps;
    VkCommandBuffer before, after, empty;
    VkCommandBuffer *stamped; // for each submission
    VkQueryPool *pools;       // likewise
    uint64_t *stamps;
    VkCommandBuffer *singles; // for each piece
} rf_timer;

struct rf_model {
    rf_scope scope;
    const rf_device *device;
    const rf_manifest *manifest;
    rf_stream stream;
    rf_region *regions;        // for each buffer (buffers.c)
    rf_region *written, *read; // for each buffer that the host writes or reads, where it does (ports.c)
    rf_pipeline *pipelines;    // for each dispatch (pipelines.c)
    VkDescriptorSet *sets;     // for each dispatch (dispatches.c)
    size_t piece_count;
    rf_piece *pieces;
    size_t submission_count; // there is always one, even with nothing in it
    size_t *starts;          // each submission's first piece, and then the number of pieces
    VkCommandBuffer *whole_run;
    rf_timer timer; // (timing.c)
};

// It checks no requirement. A manifest without constants needs no bundle.
rf_model *rf_model_make(rf_device *device, const rf_manifest *manifest, rf_bundle *bundle, rf_error *error);

bool rf_place_buffers(rf_model *model, rf_bundle *bundle, rf_error *error);

bool rf_place_ports(rf_model *model, rf_error *error);
void rf_record_before(const rf_model *model, VkCommandBuffer commands);
void rf_record_after(const rf_model *model, VkCommandBuffer commands);
bool rf_write_inputs(const rf_model *model, const void *const *inputs, rf_error *error);
// It fails with the first fault that the run reported, if any.
bool rf_read_outputs(const rf_model *model, void *const *outputs, rf_error *error);

bool rf_make_pipelines(rf_model *model, rf_error *error);

bool rf_bind_dispatches(rf_model *model, rf_error *error);
void rf_record_piece(const rf_model *model, VkCommandBuffer commands, rf_piece piece);

static inline VkDescriptorType rf_descriptor_type(rf_view view) {
    return rf_is_texel(view) ? VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}
