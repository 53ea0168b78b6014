/* A port with a thread for each core, and threads that act as asynchronous DMA engines.
 *
 * The environment variable DMA_DELAY_US delays each descriptor by that many microseconds, which
 * exposes a missing wait. */
#define _POSIX_C_SOURCE 200809L

#include "port_posix.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "network.h"
#include "port.h"

enum {
    DMA_THREAD_COUNT = ENGINE_COUNT < 16 ? ENGINE_COUNT : 16,
    REQUEST_CAPACITY = 64,
    MASK_COUNT = (CORE_COUNT + 31) / 32,
};

typedef struct {
    enum { REQUEST_TRANSFER, REQUEST_SIGNAL, REQUEST_STOP } kind;
    int counter;
    DmaDescriptor descriptor;
} Request;

typedef struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t has_request, has_capacity;
    Request requests[REQUEST_CAPACITY];
    unsigned read_count, write_count;
    DmaTotals totals;
} DmaThread;

typedef struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t has_event;
    bool is_event_pending;
} CoreThread;

/* Rounds up to a multiple of 8 bytes. C has no empty arrays. */
#define PAD_SIZE(size_bytes) ((size_bytes) ? ((size_bytes) + 7) / 8 * 8 : 8)
static _Alignas(8) uint8_t ddr_memory[PAD_SIZE(DDR_BYTES)];
static _Alignas(8) uint8_t shared_memory[PAD_SIZE(SHARED_BYTES)];
static _Alignas(8) uint8_t local_memories[CORE_COUNT][PAD_SIZE(LOCAL_BYTES)];

static _Atomic int32_t counters[COUNTER_COUNT];
static _Atomic uint32_t waiting_cores[COUNTER_COUNT][MASK_COUNT];
static DmaThread dma_threads[DMA_THREAD_COUNT];
static CoreThread core_threads[CORE_COUNT];
static _Thread_local int core_index;
static struct timespec dma_delay;

int port_get_core_index(void) { return core_index; }

uint8_t *port_get_memory(Memory memory) {
    if (memory == MEMORY_LOCAL) return local_memories[core_index];
    return memory == MEMORY_DDR ? ddr_memory : shared_memory;
}

/* Counts nanoseconds. */
uint64_t port_read_cycles(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

int32_t port_read_counter(int counter) { return atomic_load(&counters[counter]); }

void port_wait_for_counters(const Condition *conditions, int condition_count) {
    CoreThread *core = &core_threads[core_index];
    for (int i = 0; i < condition_count; i++) {
        const int counter = conditions[i].counter;
        atomic_fetch_or(&waiting_cores[counter][core_index / 32], 1u << core_index % 32);
        if (port_read_counter(counter) >= conditions[i].value) return;
    }
    pthread_mutex_lock(&core->mutex);
    while (!core->is_event_pending) pthread_cond_wait(&core->has_event, &core->mutex);
    core->is_event_pending = false;
    pthread_mutex_unlock(&core->mutex);
}

static void increment_counter(int counter) {
    atomic_fetch_add(&counters[counter], 1);
    for (int word = 0; word < MASK_COUNT; word++) {
        uint32_t mask = atomic_exchange(&waiting_cores[counter][word], 0);
        for (int index = 32 * word; mask; index++, mask >>= 1) {
            if (!(mask & 1)) continue;
            CoreThread *core = &core_threads[index];
            pthread_mutex_lock(&core->mutex);
            core->is_event_pending = true;
            pthread_mutex_unlock(&core->mutex);
            pthread_cond_signal(&core->has_event);
        }
    }
}

static void push_request(int engine, const Request *request) {
    DmaThread *dma = &dma_threads[engine % DMA_THREAD_COUNT];
    pthread_mutex_lock(&dma->mutex);
    while (dma->write_count - dma->read_count == REQUEST_CAPACITY)
        pthread_cond_wait(&dma->has_capacity, &dma->mutex);
    dma->requests[dma->write_count++ % REQUEST_CAPACITY] = *request;
    pthread_mutex_unlock(&dma->mutex);
    pthread_cond_signal(&dma->has_request);
}

static Request pop_request(DmaThread *dma) {
    pthread_mutex_lock(&dma->mutex);
    while (dma->read_count == dma->write_count) pthread_cond_wait(&dma->has_request, &dma->mutex);
    const Request request = dma->requests[dma->read_count++ % REQUEST_CAPACITY];
    pthread_mutex_unlock(&dma->mutex);
    pthread_cond_signal(&dma->has_capacity);
    return request;
}

void port_start_dma(int engine, const DmaDescriptor *descriptor) {
    push_request(engine, &(Request){.kind = REQUEST_TRANSFER, .descriptor = *descriptor});
}

void port_signal_counter(int engine, int counter) {
    if (engine == NO_ENGINE)
        increment_counter(counter);
    else
        push_request(engine, &(Request){.kind = REQUEST_SIGNAL, .counter = counter});
}

/* Copy the innermost `rank` outer dimensions. Returns the number of bytes. */
static uint64_t copy_runs(const DmaDescriptor *descriptor, int rank, uint8_t *target,
                          const uint8_t *source) {
    if (rank-- == 0) {
        memcpy(target, source, (size_t)descriptor->run_bytes);
        return (uint64_t)descriptor->run_bytes;
    }
    uint64_t size_bytes = 0;
    for (index_t i = 0; i < descriptor->counts[rank]; i++)
        size_bytes += copy_runs(descriptor, rank, target + i * descriptor->target_pitches[rank],
                                source + i * descriptor->source_pitches[rank]);
    return size_bytes;
}

static void *run_dma_thread(void *argument) {
    DmaThread *dma = argument;
    for (;;) {
        const Request request = pop_request(dma);
        const DmaDescriptor *descriptor = &request.descriptor;
        if (request.kind == REQUEST_STOP) return NULL;
        if (request.kind == REQUEST_SIGNAL) {
            increment_counter(request.counter);
            continue;
        }
        if (dma_delay.tv_sec || dma_delay.tv_nsec) nanosleep(&dma_delay, NULL);
        dma->totals.descriptor_count++;
        dma->totals.size_bytes +=
            copy_runs(descriptor, descriptor->outer_rank, descriptor->target, descriptor->source);
    }
}

static void *run_core_thread(void *argument) {
    core_index = (int)((CoreThread *)argument - core_threads);
    network_run_core();
    return NULL;
}

static void start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
    const int error = pthread_create(thread, NULL, function, argument);
    if (error) {
        fprintf(stderr, "error: cannot create a thread: %s\n", strerror(error));
        exit(2);
    }
}

DmaTotals posix_run_inference(void) {
    const char *delay_text = getenv("DMA_DELAY_US");
    const long delay_us = delay_text ? atol(delay_text) : 0;
    dma_delay = (struct timespec){delay_us / 1000000, delay_us % 1000000 * 1000};
    for (int counter = 0; counter < COUNTER_COUNT; counter++) atomic_store(&counters[counter], 0);
    for (CoreThread *core = core_threads; core < core_threads + CORE_COUNT; core++) {
        pthread_mutex_init(&core->mutex, NULL);
        pthread_cond_init(&core->has_event, NULL);
    }
    for (DmaThread *dma = dma_threads; dma < dma_threads + DMA_THREAD_COUNT; dma++) {
        dma->totals = (DmaTotals){0, 0};
        pthread_mutex_init(&dma->mutex, NULL);
        pthread_cond_init(&dma->has_request, NULL);
        pthread_cond_init(&dma->has_capacity, NULL);
        start_thread(&dma->thread, run_dma_thread, dma);
    }
    for (CoreThread *core = core_threads; core < core_threads + CORE_COUNT; core++)
        start_thread(&core->thread, run_core_thread, core);

    for (int index = 0; index < CORE_COUNT; index++) pthread_join(core_threads[index].thread, NULL);
    DmaTotals totals = {0, 0};
    for (int index = 0; index < DMA_THREAD_COUNT; index++) {
        DmaThread *dma = &dma_threads[index];
        push_request(index, &(Request){.kind = REQUEST_STOP});
        pthread_join(dma->thread, NULL);
        totals.descriptor_count += dma->totals.descriptor_count;
        totals.size_bytes += dma->totals.size_bytes;
        pthread_cond_destroy(&dma->has_capacity);
        pthread_cond_destroy(&dma->has_request);
        pthread_mutex_destroy(&dma->mutex);
    }
    for (CoreThread *core = core_threads; core < core_threads + CORE_COUNT; core++) {
        pthread_cond_destroy(&core->has_event);
        pthread_mutex_destroy(&core->mutex);
    }
    return totals;
}
