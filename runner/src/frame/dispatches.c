// A manifest's dispatches, bound to their memory and recorded.
#include "frame/frame.h"

static const VkFormat FORMATS[] = {
    [RF_R32F] = VK_FORMAT_R32_SFLOAT,
    [RF_R32I] = VK_FORMAT_R32_SINT,
    [RF_RGBA32F] = VK_FORMAT_R32G32B32A32_SFLOAT,
    [RF_RGBA32I] = VK_FORMAT_R32G32B32A32_SINT,
};

static bool make_pool(rf_setup *setup, VkDescriptorPool *pool, rf_error *error) {
    const rf_manifest *manifest = setup->plan->manifest;
    // Vulkan allows no count of zero.
    VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1},
                                    {VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, 1},
                                    {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1}};
    for (size_t i = 0; i < manifest->dispatch_count; i++) {
        rf_binding_counts counts = rf_count_bindings(&manifest->dispatches[i]);
        sizes[0].descriptorCount += counts.storage;
        sizes[1].descriptorCount += counts.texel;
        sizes[2].descriptorCount += counts.uniform;
    }
    const VkDescriptorPoolCreateInfo description = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = (uint32_t)manifest->dispatch_count + 1,
        .poolSizeCount = RF_COUNT(sizes),
        .pPoolSizes = sizes,
    };
    return RF_CREATE(&setup->bound, DescriptorPool, &description, pool, error);
}

static bool write_descriptor(rf_setup *setup, VkDescriptorSet set, uint32_t number, const rf_binding *binding,
                             rf_error *error) {
    const rf_region *region = &setup->regions[binding->buffer];
    const VkDescriptorBufferInfo range = {region->buffer, region->offset + binding->offset, binding->bytes};
    VkBufferView view = VK_NULL_HANDLE;
    if (rf_is_texel(binding->view)) {
        const VkBufferViewCreateInfo description = {
            .sType = VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO,
            .buffer = range.buffer,
            .format = FORMATS[binding->view],
            .offset = range.offset,
            .range = range.range - range.range % rf_element_bytes(binding->view),
        };
        RF_TRY(RF_CREATE(&setup->bound, BufferView, &description, &view, error));
    }
    const VkWriteDescriptorSet write = {
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = set,
        .dstBinding = number,
        .descriptorCount = 1,
        .descriptorType = rf_descriptor_type(binding->view),
        .pBufferInfo = view ? NULL : &range,
        .pTexelBufferView = view ? &view : NULL,
    };
    setup->bound.device->vk.UpdateDescriptorSets(setup->bound.device->handle, 1, &write, 0, NULL);
    return true;
}

bool rf_bind_dispatches(rf_setup *setup, rf_error *error) {
    const rf_manifest *manifest = setup->plan->manifest;
    VkDescriptorPool pool;
    RF_TRY(make_pool(setup, &pool, error) &&
           RF_NEW(&setup->bound.pool, setup->sets, manifest->dispatch_count, error));
    for (size_t i = 0; i < manifest->dispatch_count; i++) {
        const VkDescriptorSetAllocateInfo request = {
            .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
            .descriptorPool = pool,
            .descriptorSetCount = 1,
            .pSetLayouts = &setup->plan->pipelines[i].set_layout,
        };
        RF_TRY(RF_DEVICE_CALL(setup->bound.device, error, AllocateDescriptorSets, &request, &setup->sets[i]));
        const rf_dispatch *dispatch = &manifest->dispatches[i];
        uint32_t number = 0;
        for (size_t j = 0; j < dispatch->binding_count; j++)
            if (dispatch->bindings[j].view != RF_ADDRESS)
                RF_TRY(write_descriptor(setup, setup->sets[i], number++, &dispatch->bindings[j], error));
    }
    return true;
}

// A piece is a run of workgroups along the grid's rows. They go backwards, so that the last base is 0: some
// drivers keep it for later indirect dispatches.
static void record_rows(const rf_vk *vk, VkCommandBuffer commands, const rf_dispatch *dispatch,
                        size_t piece) {
    uint64_t columns = dispatch->workgroups[0], all = columns * dispatch->workgroups[1];
    uint64_t share = (all + dispatch->pieces - 1) / dispatch->pieces;
    uint64_t first = share * (dispatch->pieces - 1 - piece);
    for (uint64_t stop = rf_min(first + share, all), at; stop > first; stop = at) {
        at = stop - rf_min((stop - 1) % columns + 1, stop - first);
        vk->CmdDispatchBase(commands, (uint32_t)(at % columns), (uint32_t)(at / columns), 0,
                            (uint32_t)(stop - at), 1, (uint32_t)dispatch->workgroups[2]);
    }
}

void rf_record_piece(const rf_setup *setup, VkCommandBuffer commands, rf_piece piece) {
    const size_t index = piece.dispatch;
    const rf_vk *vk = &setup->bound.device->vk;
    const rf_dispatch *dispatch = &setup->plan->manifest->dispatches[index];
    const rf_pipeline *pipeline = &setup->plan->pipelines[index];
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1,
                              &setup->sets[index], 0, NULL);

    VkDeviceAddress addresses[RF_MOST_ADDRESSES];
    uint32_t count = 0;
    for (size_t i = 0; i < dispatch->binding_count; i++) {
        const rf_binding *binding = &dispatch->bindings[i];
        if (binding->view == RF_ADDRESS)
            addresses[count++] = setup->regions[binding->buffer].address + binding->offset;
    }
    if (count)
        vk->CmdPushConstants(commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, 8 * count,
                             addresses);
    const uint64_t *workgroups = dispatch->workgroups;
    if (dispatch->indirect != RF_NONE) {
        const rf_region *sizes = &setup->regions[setup->plan->manifest->sizes];
        vk->CmdDispatchIndirect(commands, sizes->buffer, sizes->offset + dispatch->indirect);
    } else if (dispatch->pieces > 1) {
        record_rows(vk, commands, dispatch, piece.number);
    } else {
        vk->CmdDispatch(commands, (uint32_t)workgroups[0], (uint32_t)workgroups[1], (uint32_t)workgroups[2]);
    }
}

void rf_record_barrier(const rf_setup *setup, VkCommandBuffer commands, const rf_piece *earlier,
                       const rf_piece *later) {
    const rf_manifest *manifest = setup->plan->manifest;
    bool for_sizes = !earlier || manifest->dispatches[earlier->dispatch].derives ||
                     (later && manifest->dispatches[later->dispatch].derives);
    rf_compute_barrier(&setup->bound.device->vk, commands, for_sizes && manifest->sizes != RF_NONE);
}

void rf_record_part(const rf_setup *setup, VkCommandBuffer commands, size_t part) {
    const rf_course *course = &setup->plan->course;
    const rf_dispatch *dispatches = setup->plan->manifest->dispatches;
    const rf_piece *earlier = NULL;
    for (size_t i = course->starts[part]; i < course->starts[part + 1]; i++) {
        const rf_piece *piece = &course->pieces[i];
        const rf_dispatch *dispatch = &dispatches[piece->dispatch];
        // A new command buffer or submission orders nothing, so a part always begins with a barrier.
        if (!earlier || dispatch->barrier || dispatch->derives || dispatches[earlier->dispatch].derives)
            rf_record_barrier(setup, commands, earlier, piece);
        rf_record_piece(setup, commands, *piece);
        earlier = piece;
    }
}
