/* Writing to CUDA device memory. The C library compiles these files in, and
 * device.go gives them to Go. */
#ifndef DYAD_DEVICE_DEVICE_H
#define DYAD_DEVICE_DEVICE_H

#include <stdbool.h>

#include "pipeline.h"

#pragma GCC visibility push(hidden)

/* Whether the processor can write at an address, which it cannot in device memory.
 * It takes one system call, needs no driver, and changes nothing there. */
bool dyad_host_can_write(uintptr_t address);

/* A range of memory that is ready to be written to. */
struct dyad_device_range {
    struct dyad_pipeline *pipeline;
    int retained; /* the device whose primary context is kept alive, or -1 */
};

/* Checks a range, which is not empty, and waits for the work that is queued on a
 * stream (a CUstream, where 0 is the legacy default stream). After success any thread
 * may write to the range through the pipeline, and dyad_device_close must follow. */
int dyad_device_open(struct dyad_device_range *range, uintptr_t address, size_t length, uintptr_t stream,
                     struct dyad_fault *fault);

/* The pipeline must have been flushed. */
void dyad_device_close(struct dyad_device_range *range);

#pragma GCC visibility pop

#endif
