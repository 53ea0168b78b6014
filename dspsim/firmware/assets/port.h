/* All that a board must supply. port_posix.c implements it with threads. */
#ifndef PORT_H
#define PORT_H

#include "memory_map.h"

typedef enum { MEMORY_DDR, MEMORY_SHARED, MEMORY_LOCAL, MEMORY_COUNT } Memory;

/* A transfer of contiguous runs. Outer dimension 0 is the innermost. A descriptor respects the
 * rank and pitch limits of its engine. */
typedef struct {
    const uint8_t *source;
    uint8_t *target;
    index_t run_bytes;
    int outer_rank;
    index_t counts[MAX_RANK];
    index_t source_pitches[MAX_RANK];
    index_t target_pitches[MAX_RANK];
} DmaDescriptor;

/* Holds once `counter` is at least `value`. */
typedef struct {
    int counter;
    int32_t value;
} Condition;

enum { NO_ENGINE = -1 };

/* The index of the calling core, from 0 to CORE_COUNT - 1. */
int port_get_core_index(void);

/* The base address of `memory`, valid for both the core and the DMA engines, and aligned to 8
 * bytes. MEMORY_LOCAL is the calling core's. The host asks only for the other two. */
uint8_t *port_get_memory(Memory memory);

/* Append a copy of `descriptor` to the queue of `engine`, and return before it has finished. Each
 * engine finishes its descriptors in order. Cores may share an engine. Block if its queue is full. */
void port_start_dma(int engine, const DmaDescriptor *descriptor);

/* Increment `counter`, with release semantics, once `engine` has finished the descriptors that were
 * started so far. With NO_ENGINE, increment it now. All counters are 0 when an inference starts. */
void port_signal_counter(int engine, int counter);

/* The value of `counter`, with acquire semantics. */
int32_t port_read_counter(int counter);

/* Sleep until one of `conditions` holds. It may return early, so an empty body is correct. */
void port_wait_for_counters(const Condition *conditions, int condition_count);

/* A monotonic cycle count of the calling core. Only a profiling build calls it. */
uint64_t port_read_cycles(void);

#endif
