/* Turns strided copies into DMA descriptors, and implements the core's own moves and fills. */
#include <string.h>

#include "runtime.h"

static bool is_empty(const index_t *shape, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] <= 0) return true;
    return false;
}

/* Merge the axes that are evenly spaced at both ends. The result has no limit on its rank. */
static DmaDescriptor merge_axes(const Copy *copy) {
    DmaDescriptor merged = {
        .source = copy->source, .target = copy->target, .run_bytes = copy->item_bytes};
    index_t source_span = copy->item_bytes, target_span = copy->item_bytes;
    for (int axis = copy->rank - 1; axis >= 0; axis--) {
        const index_t extent = copy->shape[axis];
        const index_t source_stride = copy->source_strides[axis];
        const index_t target_stride = copy->target_strides[axis];
        if (extent == 1) continue;
        if (source_stride != source_span || target_stride != target_span) {
            merged.counts[merged.outer_rank] = extent;
            merged.source_pitches[merged.outer_rank] = source_stride;
            merged.target_pitches[merged.outer_rank++] = target_stride;
        } else if (merged.outer_rank > 0) {
            merged.counts[merged.outer_rank - 1] *= extent;
        } else {
            merged.run_bytes *= extent;
        }
        source_span = source_stride * extent;
        target_span = target_stride * extent;
    }
    return merged;
}

/* Step `part` through the dimensions from its own rank up to `rank`. Returns false at the end. */
static bool advance_descriptor(DmaDescriptor *part, int rank, index_t *index) {
    for (int dimension = part->outer_rank; dimension < rank; dimension++) {
        const index_t step = index[dimension] + 1 < part->counts[dimension] ? 1 : -index[dimension];
        index[dimension] += step;
        part->source += step * part->source_pitches[dimension];
        part->target += step * part->target_pitches[dimension];
        if (step > 0) return true;
    }
    return false;
}

static bool is_encodable(const DmaPool *pool, index_t pitch_bytes) {
    return -pool->max_pitch_bytes <= pitch_bytes && pitch_bytes <= pool->max_pitch_bytes;
}

static void swap_elements(index_t *values, int first, int second) {
    const index_t value = values[first];
    values[first] = values[second];
    values[second] = value;
}

void start_copy(Lane *lane, const Copy *copy) {
    if (is_empty(copy->shape, copy->rank)) return;
    const DmaPool *pool = lane->queue->pool;
    DmaDescriptor part = merge_axes(copy);
    const int rank = part.outer_rank;
    int legal_rank = 0;
    /* Move the innermost dimensions that the engine can encode to the front. */
    for (int dimension = 0; dimension < rank && legal_rank + 1 < pool->max_rank; dimension++) {
        if (!is_encodable(pool, part.source_pitches[dimension]) ||
            !is_encodable(pool, part.target_pitches[dimension]))
            continue;
        swap_elements(part.counts, legal_rank, dimension);
        swap_elements(part.source_pitches, legal_rank, dimension);
        swap_elements(part.target_pitches, legal_rank++, dimension);
    }
    part.outer_rank = legal_rank;
    index_t index[MAX_RANK] = {0};
    do {
        port_start_dma(lane->engine, &part);
    } while (advance_descriptor(&part, rank, index));
}

void start_contiguous_copy(Lane *lane, uint8_t *target, const uint8_t *source, index_t size_bytes) {
    const DmaDescriptor descriptor = {.source = source, .target = target, .run_bytes = size_bytes};
    if (size_bytes > 0) port_start_dma(lane->engine, &descriptor);
}

void move_region(const Copy *copy) {
    if (is_empty(copy->shape, copy->rank)) return;
    DmaDescriptor run = merge_axes(copy);
    const int rank = run.outer_rank;
    run.outer_rank = 0;
    index_t index[MAX_RANK] = {0};
    do {
        memmove(run.target, run.source, (size_t)run.run_bytes);
    } while (advance_descriptor(&run, rank, index));
}

/* Visit the axes from `axis` on. `is_margin` is set if an outer index lies in a margin. */
static void fill_axes(const Fill *fill, int axis, int stop_axis, uint8_t *target, bool is_margin) {
    if (is_margin && axis == fill->rank) memcpy(target, fill->value, (size_t)fill->item_bytes);
    if (axis >= (is_margin ? fill->rank : stop_axis)) return;
    const index_t extent = fill->shape[axis];
    for (index_t i = 0; i < extent; i++) {
        const bool is_outside =
            i < fill->leading_margins[axis] || i >= extent - fill->trailing_margins[axis];
        fill_axes(fill, axis + 1, stop_axis, target + i * fill->strides[axis],
                  is_margin || is_outside);
    }
}

void fill_margins(const Fill *fill) {
    int stop_axis = 0; /* follows the innermost axis with a margin */
    for (int axis = 0; axis < fill->rank; axis++)
        if (fill->leading_margins[axis] > 0 || fill->trailing_margins[axis] > 0)
            stop_axis = axis + 1;
    fill_axes(fill, 0, stop_axis, fill->target, false);
}
