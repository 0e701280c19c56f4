// A model loaded on a device: what all its frames share.
// Each part below is made by the file that is named beside it.
#pragma once

#include "bundle/bundle.h"
#include "device/commands.h"
#include "device/regions.h"
#include "model/course.h"

typedef struct rf_pipeline {
    VkPipeline handle;
    VkPipelineLayout layout;
    VkDescriptorSetLayout set_layout;
    const rf_shader *shader;
    const rf_dispatch *dispatch; // the first that uses it
    const struct rf_pipeline *previous;
} rf_pipeline;

typedef struct {
    const rf_stored_plan *stored;
    const rf_manifest *manifest;
    const rf_region **regions; // for each buffer, or NULL where each frame has its own (buffers.c)
    rf_pipeline *pipelines;    // for each dispatch (pipelines.c)
    rf_course course;          // (course.c)
} rf_loaded_plan;

// What the last run left of a cache.
typedef struct {
    uint64_t output; // that appends to it, or RF_NONE for an input that is no cache
    const rf_port *port;
    rf_region region;
    uint64_t *shape; // all zeros before the first run
} rf_held;

struct rf_model {
    rf_scope scope;
    rf_bundle *bundle;
    const rf_contents *contents;
    size_t plan_count;
    rf_loaded_plan *plans;
    const rf_pipeline *last_pipeline; // that was made
    rf_held *held;                    // for each input (state.c)
    bool has_state;
    rf_frame *frames[RF_MOST_FRAMES]; // (frame.c)
};

bool rf_place_model_buffers(rf_model *model, rf_error *error);
// Fills in a region for each of the plan's buffers: the model's, or a new one.
bool rf_place_frame_buffers(const rf_model *model, const rf_loaded_plan *plan, rf_scope *scope,
                            rf_region *regions, rf_error *error);
bool rf_make_pipelines(rf_model *model, rf_loaded_plan *plan, rf_error *error);

static inline VkDescriptorType rf_descriptor_type(rf_view view) {
    if (view == RF_UNIFORM)
        return VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
    return rf_is_texel(view) ? VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}
