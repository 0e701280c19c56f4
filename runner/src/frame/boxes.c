#include "frame/boxes.h"

enum { GAP_BYTES = 4 << 10 }; // a shorter gap is copied along, since each range of a copy has a cost too
enum { MOST_RANGES = 256 };   // of one command

// Goes through a box's rows: the longest runs of elements that have no gap on either side.
typedef struct {
    rf_box box;
    size_t outer_axes, count, length;
} rows;

static rows rows_of(rf_box box) {
    size_t cut = box.rank ? box.rank - 1 : 0;
    while (cut && box.shape[cut] == box.from[cut] && box.shape[cut] == box.to[cut])
        cut--;
    const bool empty = !rf_element_count(box.shape, box.rank);
    return (rows){box, cut, empty ? 0 : rf_element_count(box.shape, cut),
                  rf_element_count(box.shape + cut, box.rank - cut)};
}

// Where a row begins, in elements of an array with these extents.
static size_t start_of(const rows *all, size_t row, const uint64_t *extents) {
    uint64_t start = 0, stride = rf_element_count(extents + all->outer_axes, all->box.rank - all->outer_axes);
    for (size_t axis = all->outer_axes; axis--; stride *= extents[axis]) {
        start += row % all->box.shape[axis] * stride;
        row /= (size_t)all->box.shape[axis];
    }
    return (size_t)start;
}

bool rf_box_convert(rf_box box, const rf_type *to, void *target, const rf_type *from, const void *source,
                    double *misfit) {
    const rows all = rows_of(box);
    bool fit = true;
    for (size_t row = 0; row < all.count; row++)
        fit &= rf_convert(to, (uint8_t *)target + start_of(&all, row, box.to) * to->bytes, from,
                          (const uint8_t *)source + start_of(&all, row, box.from) * from->bytes, all.length,
                          misfit);
    return fit;
}

void rf_box_record_copy(rf_box box, unsigned element_bytes, const rf_vk *vk, VkCommandBuffer commands,
                        const rf_region *from, const rf_region *to) {
    const rows all = rows_of(box);
    VkBufferCopy ranges[MOST_RANGES];
    uint32_t count = 0;
    for (size_t row = 0; row < all.count; row++) {
        const VkBufferCopy next = {from->offset + start_of(&all, row, box.from) * element_bytes,
                                   to->offset + start_of(&all, row, box.to) * element_bytes,
                                   all.length * element_bytes};
        if (count) {
            VkBufferCopy *last = &ranges[count - 1];
            const uint64_t step = next.srcOffset - last->srcOffset;
            if (step == next.dstOffset - last->dstOffset && step - last->size < GAP_BYTES) {
                last->size = step + next.size;
                continue;
            }
        }
        if (count == MOST_RANGES) {
            vk->CmdCopyBuffer(commands, from->buffer, to->buffer, count, ranges);
            count = 0;
        }
        ranges[count++] = next;
    }
    if (count)
        vk->CmdCopyBuffer(commands, from->buffer, to->buffer, count, ranges);
}
