// Compute pipelines: one for each distinct shader and list of views, among all of a model's plans.
#include "bundle/spirv.h"
#include "model/model.h"

static bool suits(const rf_pipeline *pipeline, const rf_shader *shader, const rf_dispatch *dispatch) {
    const rf_dispatch *first = pipeline->dispatch;
    bool same =
        pipeline->shader->code == shader->code && pipeline->shader->subgroup_size == shader->subgroup_size &&
        first->binding_count == dispatch->binding_count && (first->pieces > 1) == (dispatch->pieces > 1);
    for (size_t i = 0; same && i < first->binding_count; i++)
        same = first->bindings[i].view == dispatch->bindings[i].view;
    return same;
}

static bool make_layouts(rf_scope *scope, const rf_dispatch *dispatch, rf_pipeline *pipeline,
                         rf_error *error) {
    VkDescriptorSetLayoutBinding *bindings;
    RF_TRY(RF_NEW(&scope->pool, bindings, dispatch->binding_count, error));
    uint32_t count = 0;
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        rf_view view = dispatch->bindings[i].view;
        if (view == RF_ADDRESS)
            continue;
        bindings[count] = (VkDescriptorSetLayoutBinding){count, rf_descriptor_type(view), 1,
                                                         VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        count++;
    }
    const VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = count,
        .pBindings = bindings,
    };
    RF_TRY(RF_CREATE(scope, DescriptorSetLayout, &set, &pipeline->set_layout, error));
    const VkPushConstantRange addresses = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                           8 * rf_count_bindings(dispatch).address};
    const VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &pipeline->set_layout,
        .pushConstantRangeCount = addresses.size > 0,
        .pPushConstantRanges = &addresses,
    };
    return RF_CREATE(scope, PipelineLayout, &layout, &pipeline->layout, error);
}

static bool compile(rf_scope *scope, rf_scope *temporary, const rf_shader *shader, bool in_pieces,
                    rf_pipeline *pipeline, rf_error *error) {
    const rf_physical *physical = &scope->device->physical;
    const VkShaderModuleCreateInfo module = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = shader->code_bytes,
        .pCode = shader->code,
    };
    VkPipelineShaderStageCreateInfo stage = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .pName = "main",
    };
    RF_TRY(RF_CREATE(temporary, ShaderModule, &module, &stage.module, error));

    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = (uint32_t)shader->subgroup_size,
    };
    if (shader->subgroup_size &&
        rf_can_require_subgroup_size(physical, shader->subgroup_size, rf_spirv_invocations(shader)))
        stage.pNext = &size;
    if (shader->subgroup_size && physical->options.features.size_control.computeFullSubgroups)
        stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;

    const VkComputePipelineCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = in_pieces ? VK_PIPELINE_CREATE_DISPATCH_BASE_BIT : 0,
        .stage = stage,
        .layout = pipeline->layout,
        .basePipelineIndex = -1,
    };
    return RF_DEVICE_CALL(scope->device, error, CreateComputePipelines, scope->device->cache, 1, &description,
                          NULL, &pipeline->handle) &&
           rf_own(scope, RF_KIND_Pipeline, (uint64_t)pipeline->handle, error);
}

bool rf_make_pipelines(rf_model *model, rf_loaded_plan *plan, rf_error *error) {
    const rf_manifest *manifest = plan->manifest;
    rf_scope *scope = &model->scope, temporary = {.device = scope->device};
    RF_TRY(RF_NEW(&scope->pool, plan->pipelines, manifest->dispatch_count, error));
    for (size_t i = 0; i < manifest->dispatch_count; i++) {
        const rf_dispatch *dispatch = &manifest->dispatches[i];
        const rf_shader *shader = &manifest->shaders[dispatch->shader];
        const rf_pipeline *known = model->last_pipeline;
        while (known && !suits(known, shader, dispatch))
            known = known->previous;
        rf_pipeline *pipeline = &plan->pipelines[i];
        if (known) {
            *pipeline = *known;
            continue;
        }
        *pipeline = (rf_pipeline){.shader = shader, .dispatch = dispatch, .previous = model->last_pipeline};
        bool made = make_layouts(scope, dispatch, pipeline, error) &&
                    compile(scope, &temporary, shader, dispatch->pieces > 1, pipeline, error);
        rf_scope_close(&temporary);
        RF_TRY(made);
        model->last_pipeline = pipeline;
    }
    return true;
}
