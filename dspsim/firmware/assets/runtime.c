/* Schedules the lanes of one core. */
#include "runtime.h"

#include "network.h"
#include "profile.h"

struct Core {
    int index;
    uint8_t *memories[MEMORY_COUNT];
    Lane coroutines[MAX_CORE_LANE_COUNT];
    int coroutine_count;
};

static int get_counter(const Lane *lane) { return lane->queue->first_counter + lane->instance; }

static bool is_satisfied(Condition condition) {
    return condition.value <= 0 || port_read_counter(condition.counter) >= condition.value;
}

/* Select the lane's first queue from `first` on. */
static void select_queue(Lane *lane, const Queue *first) {
    const int index = lane->assignment->index;
    lane->queue = NULL;
    lane->issued_count = 0;
    for (const Queue *queue = first; queue < queues + QUEUE_COUNT; queue++) {
        const DmaPool *pool = queue->pool;
        const int instance = index - queue->first_lane;
        if (queue->role != lane->assignment->role) continue;
        if (instance < 0 || instance >= queue->instance_count) continue;
        lane->queue = queue;
        lane->instance = instance;
        lane->engine = pool ? pool->first_engine + index % pool->engine_count : NO_ENGINE;
        return;
    }
}

/* Run the lane until it must wait for `lane->awaited`, or has no further queue. */
static void resume_coroutine(Lane *lane) {
    while (lane->queue) {
        const Queue *queue = lane->queue;
        if (lane->issued_count < queue->command_count) {
            lane->skip_count = lane->issued_count;
            queue->run(lane);
            if (lane->issued_count < queue->command_count) return;
        }
        if (!poll_counters(lane, get_counter(lane), 1, queue->command_count)) return;
        select_queue(lane, queue + 1);
    }
}

/* Issue every command that is ready. Lists what the unfinished coroutines then wait for. */
static int resume_coroutines(Core *core, Condition *awaited) {
    for (;;) {
        bool has_resumed = false;
        int awaited_count = 0;
        for (Lane *lane = core->coroutines; lane < core->coroutines + core->coroutine_count; lane++) {
            if (!lane->queue) continue;
            if (is_satisfied(lane->awaited)) {
                resume_coroutine(lane);
                has_resumed = true;
            }
            awaited[awaited_count++] = lane->awaited;
        }
        if (!has_resumed) return awaited_count;
    }
}

void wait_for_counters(Lane *lane, index_t first_counter, index_t count, index_t value) {
    Condition awaited[MAX_CORE_LANE_COUNT + 1];
    for (;;) {
        const bool is_ready = poll_counters(lane, first_counter, count, value);
        const int awaited_count = resume_coroutines(lane->core, awaited);
        if (is_ready) return;
        awaited[awaited_count] = lane->awaited;
        port_wait_for_counters(awaited, awaited_count + 1);
    }
}

void finish_computation(Lane *lane, int layer) {
    Condition awaited[MAX_CORE_LANE_COUNT];
    profile_record_computation(lane->core->index, lane->queue->group, layer);
    port_signal_counter(NO_ENGINE, get_counter(lane));
    resume_coroutines(lane->core, awaited);
}

bool poll_counters(Lane *lane, index_t first_counter, index_t count, index_t value) {
    for (index_t counter = first_counter; counter < first_counter + count; counter++) {
        lane->awaited = (Condition){(int)counter, (int32_t)value};
        if (!is_satisfied(lane->awaited)) return false;
    }
    return true;
}

index_t resume_loop(Lane *lane, int32_t trip_count, int32_t command_count) {
    int32_t iteration = lane->skip_count / command_count;
    if (iteration > trip_count) iteration = trip_count;
    lane->skip_count -= iteration * command_count;
    return iteration;
}

bool begin_command(Lane *lane) {
    if (lane->skip_count > 0) {
        lane->skip_count--;
        return false;
    }
    if (lane->issued_count == 0 && lane->queue->role == ROLE_FETCH)
        profile_start_group(lane->core->index, lane->queue->group);
    return true;
}

void end_command(Lane *lane) {
    port_signal_counter(lane->engine, get_counter(lane));
    lane->issued_count++;
}

void network_run_core(void) {
    Core core = {.index = port_get_core_index()};
    Lane compute = {.queue = NULL};
    for (int memory = 0; memory < MEMORY_COUNT; memory++)
        core.memories[memory] = port_get_memory((Memory)memory);
    for (int index = 0; index < LANE_COUNT; index++) {
        const LaneAssignment *assignment = &lane_assignments[index];
        if (assignment->core != core.index) continue;
        const bool is_compute = assignment->role == ROLE_COMPUTE;
        Lane *lane = is_compute ? &compute : &core.coroutines[core.coroutine_count++];
        *lane = (Lane){.core = &core, .memories = core.memories, .assignment = assignment};
        select_queue(lane, queues);
    }
    profile_start_core(core.index);
    for (; compute.queue; select_queue(&compute, compute.queue + 1)) compute.queue->run(&compute);
    Condition awaited[MAX_CORE_LANE_COUNT];
    for (int awaited_count; (awaited_count = resume_coroutines(&core, awaited)) > 0;)
        port_wait_for_counters(awaited, awaited_count);
    profile_finish_core(core.index);
}
