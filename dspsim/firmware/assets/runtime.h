/* Executes the queues of program.c.
 *
 * A lane runs its queues in order, and each instance of a queue has a counter of its finished
 * commands. A core's compute lane is its thread of control. Its other lanes are stackless
 * coroutines, which it resumes after each kernel call and while it waits. A coroutine's only state
 * is the number of commands that it has issued: on resumption it skips that many. */
#ifndef RUNTIME_H
#define RUNTIME_H

#include <stdbool.h>

#include "port.h"

typedef enum {
    ROLE_COMPUTE,
    ROLE_FETCH,    /* to local memory */
    ROLE_STORE,    /* from local memory */
    ROLE_INBOUND,  /* the first hop of feature maps that reach local memory in two */
    ROLE_OUTBOUND, /* the second hop of stored feature maps */
    ROLE_PREFETCH, /* weights from DDR to the shared memory */
    ROLE_CONTROL,  /* the launch and the barriers */
} Role;

/* Lane n uses engine `first_engine + n % engine_count`. */
typedef struct {
    int first_engine;
    int engine_count;
    int max_rank; /* the contiguous run included */
    index_t max_pitch_bytes;
} DmaPool;

typedef struct Core Core;
typedef struct Lane Lane;

/* Instance i runs on lane `first_lane + i` of the role, and has counter `first_counter + i`. */
typedef struct {
    void (*run)(Lane *lane);
    Role role;
    int group;
    int first_lane;
    int instance_count;
    int first_counter;
    int32_t command_count;
    const DmaPool *pool;
} Queue;

typedef struct {
    int core;
    Role role;
    int index;
} LaneAssignment;

struct Lane {
    Core *core;
    uint8_t *const *memories;
    const LaneAssignment *assignment;
    const Queue *queue; /* NULL after the last one */
    int instance;
    int engine;
    int32_t issued_count;
    int32_t skip_count;
    Condition awaited;
};

extern const Queue queues[QUEUE_COUNT];
extern const LaneAssignment lane_assignments[LANE_COUNT];

#define DDR(address) (lane->memories[MEMORY_DDR] + (address))
#define SHARED(address) (lane->memories[MEMORY_SHARED] + (address))
#define LOCAL(address) (lane->memories[MEMORY_LOCAL] + (address))

/* The compute lane */

/* Block until `count` consecutive counters have reached `value`. */
void wait_for_counters(Lane *lane, index_t first_counter, index_t count, index_t value);

/* Increment the lane's counter. A profile charges the elapsed cycles to `layer`. */
void finish_computation(Lane *lane, int layer);

/* The other lanes */

/* Suspend the coroutine until `count` consecutive counters have reached `value`. */
#define AWAIT_COUNTERS(first_counter, count, value) \
    do { if (!poll_counters(lane, first_counter, count, value)) return; } while (0)

bool poll_counters(Lane *lane, index_t first_counter, index_t count, index_t value);

/* The first unfinished iteration of a loop with `command_count` commands in each. */
index_t resume_loop(Lane *lane, int32_t trip_count, int32_t command_count);

/* Whether the next command has yet to be issued. */
bool begin_command(Lane *lane);

/* Increment the lane's counter once the transfers that it has started have finished. */
void end_command(Lane *lane);

/* Data movement. Strides are in bytes, and an extent that is not positive makes a region empty. */

typedef struct {
    uint8_t *target;
    const uint8_t *source;
    int item_bytes;
    int rank;
    index_t shape[MAX_RANK];
    index_t target_strides[MAX_RANK];
    index_t source_strides[MAX_RANK];
} Copy;

typedef struct {
    uint8_t *target;
    const void *value;
    int item_bytes;
    int rank;
    index_t shape[MAX_RANK];
    index_t strides[MAX_RANK];
    index_t leading_margins[MAX_RANK];
    index_t trailing_margins[MAX_RANK];
} Fill;

/* Start as few descriptors as the lane's engine allows. */
void start_copy(Lane *lane, const Copy *copy);
void start_contiguous_copy(Lane *lane, uint8_t *target, const uint8_t *source, index_t size_bytes);

/* The core copies to lower addresses. The regions may overlap. */
void move_region(const Copy *copy);

/* The core writes a tile's padding. */
void fill_margins(const Fill *fill);

#endif
