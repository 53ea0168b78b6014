/* The arguments of every kernel, and the loop that runs an epilogue. */
#ifndef TILES_H
#define TILES_H

#include "scalar.h"

/* A strided array. Strides are in bytes. An axis of extent 1 broadcasts, and so do missing leading
 * axes. Axis i follows loop dimension i, unless kernels.h states otherwise. */
typedef struct {
    uint8_t *data;
    int rank;
    index_t shape[MAX_RANK];
    index_t strides[MAX_RANK];
} Tile;

typedef struct Row Row;

/* Computes a row of outputs from the kernel's results and any further inputs, such as a bias. */
typedef void Epilogue(const Row *row);

typedef struct {
    /* The first index and the number of indices along each loop dimension. */
    int dimension_count;
    index_t starts[MAX_RANK];
    index_t extents[MAX_RANK];
    int input_count;
    const Tile *inputs;
    const Tile *output;
    /* Has the output's shape, and keeps partial results between calls. It may be the output. */
    const Tile *accumulators;
    /* Whether the call starts, and whether it ends, the reduction for its outputs. */
    bool is_first, is_last;
    Epilogue *epilogue;
} KernelCall;

typedef struct {
    uint8_t *data;
    index_t stride;
} RowOperand;

/* `count` outputs along `axis`, from `index` in the tile on. */
struct Row {
    const KernelCall *call;
    index_t index[MAX_RANK];
    int axis;
    index_t count;
    RowOperand result, output, inputs[MAX_INPUT_COUNT];
};

#define AT(type, address) (*(type *)(address))
#define ELEMENT(type, operand, i) AT(type, (operand).data + (i) * (operand).stride)

/* The index of element `i` of `row` along `dimension`, counted in the whole layer. */
static inline index_t get_layer_index(const Row *row, int dimension, index_t i) {
    return row->call->starts[dimension] + row->index[dimension] + (dimension == row->axis ? i : 0);
}

/* The address of an element. `index` has `rank` entries. */
static inline uint8_t *locate_element(const Tile *tile, const index_t *index, int rank) {
    index_t offset = 0;
    for (int axis = tile->rank - 1; axis >= 0 && rank-- > 0; axis--)
        if (tile->shape[axis] > 1) offset += index[rank] * tile->strides[axis];
    return tile->data + offset;
}

/* Count through axes `first` to `stop - 1` in C order. At the end, clears them and returns false. */
static inline bool advance_index(index_t *index, const index_t *shape, int first, int stop) {
    for (int axis = stop - 1; axis >= first; axis--) {
        if (++index[axis] < shape[axis]) return true;
        index[axis] = 0;
    }
    return false;
}

/* If `call->is_last`, run the epilogue on the accumulators. */
void run_epilogue(const KernelCall *call);

/* Writes the result for output `index`, of at most 8 bytes. */
typedef void ResultFunction(const KernelCall *call, const void *parameters, const index_t *index,
                            void *result);

/* For a kernel without accumulators: run the epilogue on results that are computed on demand. */
void stream_epilogue(const KernelCall *call, ResultFunction *compute, const void *parameters);

#endif
