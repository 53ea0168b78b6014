/* The interface to the application. The host loads the constants once. For each inference it writes
 * the inputs, clears the counters, runs network_run_core on every core, and reads the outputs. */
#ifndef NETWORK_H
#define NETWORK_H

#include "memory_map.h"

/* A dense array in C order, with the type and the shape that the model declares. */
typedef struct {
    const char *name;
    size_t element_count;
    size_t size_bytes;
    /* Converts to or from the layout and the quantization in DDR. */
    void (*transfer)(void *values);
    double (*get_element)(const void *values, size_t index);
} NetworkTensor;

extern const NetworkTensor network_inputs[], network_outputs[];

/* Copy ddr.bin and shared.bin to their addresses. */
void network_load_constants(void);

/* `values` is aligned for the type of tensor `index`. */
void network_write_input(int index, const void *values);
void network_read_output(int index, void *values);

/* Returns when the calling core's computations and transfers have finished. */
void network_run_core(void);

/* With NETWORK_PROFILE defined, print the latest inference's cycles for `dspsim calibrate`. */
void network_print_profile(void);

#endif
