/* A few buffers through which any number of threads write to a target.
 *
 * A writer takes the buffer that has been idle longest, waits for that buffer's
 * last copy, fills it, starts its copy and puts it back at once. So the next piece
 * is received while this one is copied, and a writer that waits for the network
 * has no buffer. */
#ifndef DYAD_DEVICE_PIPELINE_H
#define DYAD_DEVICE_PIPELINE_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include "fault.h"

#pragma GCC visibility push(hidden)

/* A buffer is as large as the pieces in which the service sends a range. */
enum { DYAD_PIPELINE_BUFFERS = 16, DYAD_PIPELINE_BUFFER_SIZE = 256 << 10 };

struct dyad_pipeline;

/* Copies buffers in the background, in the order in which the copies were started.
 * Once a copy has failed in the background, every wait fails. Each function
 * returns 0, or the errno value that it has recorded in the fault. */
struct dyad_target {
    int (*start_copy)(struct dyad_pipeline *, int buffer, uintptr_t to, size_t length, struct dyad_fault *);
    int (*await_buffer)(struct dyad_pipeline *, int buffer, struct dyad_fault *);
    int (*await_all)(struct dyad_pipeline *, struct dyad_fault *);
};

struct dyad_pipeline {
    const struct dyad_target *target;
    char (*buffers)[DYAD_PIPELINE_BUFFER_SIZE]; /* the target provides DYAD_PIPELINE_BUFFERS of them */

    pthread_mutex_t lock;
    pthread_cond_t returned;
    int idle[DYAD_PIPELINE_BUFFERS]; /* a queue */
    int first_idle, idle_count;
};

void dyad_pipeline_init(struct dyad_pipeline *pipeline, const struct dyad_target *target);

/* Has fill put the next bytes of source in a buffer, as often as length needs, and
 * starts copying them to `to`. A result other than 0 is fill's or the target's. */
int dyad_pipeline_write(struct dyad_pipeline *pipeline, uintptr_t to, size_t length,
                        int (*fill)(void *source, void *buffer, size_t length), void *source,
                        struct dyad_fault *fault);

/* dyad_pipeline_write of bytes that are in memory. */
int dyad_pipeline_copy(struct dyad_pipeline *pipeline, uintptr_t to, const void *from, size_t length,
                       struct dyad_fault *fault);

/* Waits until what was written has arrived. A writer must call this after a
 * failure too, before it lets go of the memory that it wrote to. */
int dyad_pipeline_flush(struct dyad_pipeline *pipeline, struct dyad_fault *fault);

#pragma GCC visibility pop

#endif
