/* What the POSIX port offers to main.c, besides port.h. */
#ifndef PORT_POSIX_H
#define PORT_POSIX_H

#include <stdint.h>

typedef struct {
    uint64_t descriptor_count;
    uint64_t size_bytes;
} DmaTotals;

/* Run one inference, with a thread for each core. Returns what the DMA engines transferred. */
DmaTotals posix_run_inference(void);

#endif
