#include "tiles.h"

#include <string.h>

enum { RESULT_CAPACITY = 32 };

static RowOperand locate_row(const Tile *tile, const Row *row) {
    const int rank = row->call->output->rank, axis = row->axis + tile->rank - rank;
    const bool is_broadcast = axis < 0 || axis >= tile->rank || tile->shape[axis] == 1;
    return (RowOperand){locate_element(tile, row->index, rank),
                        is_broadcast ? 0 : tile->strides[axis]};
}

/* The first row of the output, along its innermost axis of more than one element. */
static Row get_first_row(const KernelCall *call) {
    Row row = {.call = call, .count = 1};
    for (int axis = 0; axis < call->output->rank; axis++) {
        if (call->output->shape[axis] == 1) continue;
        row.axis = axis;
        row.count = call->output->shape[axis];
    }
    return row;
}

static void finish_row(Row *row) {
    const KernelCall *call = row->call;
    row->output = locate_row(call->output, row);
    for (int input = 0; input < call->input_count; input++)
        row->inputs[input] = locate_row(&call->inputs[input], row);
    call->epilogue(row);
}

void run_epilogue(const KernelCall *call) {
    if (!call->is_last) return;
    Row row = get_first_row(call);
    do {
        row.result = locate_row(call->accumulators, &row);
        finish_row(&row);
    } while (advance_index(row.index, call->output->shape, 0, row.axis));
}

void stream_epilogue(const KernelCall *call, ResultFunction *compute, const void *parameters) {
    uint64_t results[RESULT_CAPACITY];
    Row row = get_first_row(call);
    const index_t extent = row.count;
    row.result = (RowOperand){(uint8_t *)results, sizeof results[0]};
    do {
        for (index_t first = 0; first < extent; first += RESULT_CAPACITY) {
            index_t index[MAX_RANK];
            row.index[row.axis] = first;
            row.count = minimum(extent - first, RESULT_CAPACITY);
            memcpy(index, row.index, sizeof index);
            for (index_t i = 0; i < row.count; i++, index[row.axis]++)
                compute(call, parameters, index, &results[i]);
            finish_row(&row);
        }
    } while (advance_index(row.index, call->output->shape, 0, row.axis));
}
