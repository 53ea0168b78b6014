/* Measures each layer's cycles as the simulator defines them: the mean over the cores of the time
 * spent computing the layer or waiting for it. An idle core counts towards the fusion group that
 * started last. Times are relative to each core's start, so the clocks need not be synchronized. */
#include "profile.h"

#ifdef NETWORK_PROFILE
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "network.h"
#include "port.h"

/* From a core's first fetch of a fusion group to its last kernel call. */
typedef struct {
    bool has_started;
    int last_layer;
    uint64_t start, end;
} GroupInterval;

typedef struct {
    uint64_t origin, end;
    uint64_t layer_cycles[LAYER_COUNT + 1];
    GroupInterval groups[GROUP_COUNT + 1];
} CoreProfile;

/* The host reads these, so a board links them into memory that all cores share. */
static CoreProfile profiles[CORE_COUNT];

static uint64_t read_elapsed_cycles(int core) { return port_read_cycles() - profiles[core].origin; }

void profile_start_core(int core) {
    memset(&profiles[core], 0, sizeof profiles[core]);
    profiles[core].origin = port_read_cycles();
}

void profile_start_group(int core, int group) {
    GroupInterval *interval = &profiles[core].groups[group];
    if (interval->has_started) return;
    interval->has_started = true;
    interval->start = interval->end = read_elapsed_cycles(core);
}

void profile_record_computation(int core, int group, int layer) {
    GroupInterval *interval = &profiles[core].groups[group];
    profile_start_group(core, group);
    const uint64_t now = read_elapsed_cycles(core);
    profiles[core].layer_cycles[layer] += now - interval->end;
    interval->end = now;
    interval->last_layer = layer;
}

void profile_finish_core(int core) { profiles[core].end = read_elapsed_cycles(core); }

/* The cycles from `start` to `end` in which cores are outside every group, summed over the cores. */
static uint64_t sum_idle_cycles(uint64_t start, uint64_t end) {
    uint64_t cycles = (end - start) * CORE_COUNT;
    for (int core = 0; core < CORE_COUNT; core++) {
        for (int group = 0; group < GROUP_COUNT; group++) {
            const GroupInterval *interval = &profiles[core].groups[group];
            const uint64_t low = interval->start > start ? interval->start : start;
            const uint64_t high = interval->end < end ? interval->end : end;
            if (low < high) cycles -= high - low;
        }
    }
    return cycles;
}

/* When the first core starts `group`. GROUP_COUNT stands for the end of the inference. */
static uint64_t find_group_start(int group) {
    uint64_t start = 0;
    for (int core = 0; core < CORE_COUNT; core++)
        if (profiles[core].end > start) start = profiles[core].end;
    for (int core = 0; core < CORE_COUNT; core++) {
        const GroupInterval *interval = &profiles[core].groups[group];
        if (interval->has_started && interval->start < start) start = interval->start;
    }
    return start;
}

void network_print_profile(void) {
    uint64_t cycles[LAYER_COUNT + 1] = {0}, start = 0;
    for (int group = 0; group < GROUP_COUNT; group++) {
        const uint64_t end = find_group_start(group + 1);
        int layer = 0;
        for (int core = 0; core < CORE_COUNT; core++)
            if (profiles[core].groups[group].has_started)
                layer = profiles[core].groups[group].last_layer;
        if (end <= start) continue;
        cycles[layer] += sum_idle_cycles(start, end);
        start = end;
    }
    puts(profile_header);
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        for (int core = 0; core < CORE_COUNT; core++)
            cycles[layer] += profiles[core].layer_cycles[layer];
        const unsigned long long mean = (cycles[layer] + CORE_COUNT - 1) / CORE_COUNT;
        printf("%s,%llu%s\n", layer_names[layer], mean, profile_settings);
    }
}
#endif
