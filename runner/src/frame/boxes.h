// Copies of the live part of a tensor, between places whose strides may differ.
#pragma once

#include "base/elements.h"
#include "device/regions.h"

// The first `shape` elements along each axis of two row-major arrays, whose extents are `from` and `to`.
typedef struct {
    size_t rank;
    const uint64_t *shape, *from, *to;
} rf_box;

// As rf_convert.
bool rf_box_convert(rf_box box, const rf_type *to, void *target, const rf_type *from, const void *source,
                    double *misfit);
// The target's elements outside the box may be overwritten, where that makes fewer ranges.
void rf_box_record_copy(rf_box box, unsigned element_bytes, const rf_vk *vk, VkCommandBuffer commands,
                        const rf_region *from, const rf_region *to);
