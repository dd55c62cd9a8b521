/* device-check: sends bytes to each GPU as a ranged read would, and reads them back.
 * Standard output gets a line for each device that works, and standard error one
 * for each failure. It is a program of its own because bin/dyad links no C library. */
#include <stdlib.h>
#include <string.h>

#include "../device.h"
#include "gpu.h"

/* Enough to use a buffer twice. */
enum { SIZE = (DYAD_PIPELINE_BUFFERS + 1) * DYAD_PIPELINE_BUFFER_SIZE + 1 };

static char sent[SIZE], returned[SIZE];

static const char *try_device(int ordinal, struct dyad_fault *fault)
{
    cu_address address = 0;
    const char *failure = gpu_allocate(ordinal, SIZE, &address);
    if (failure)
        return failure;
    if (dyad_host_can_write(address))
        return "its memory cannot be told from the host's";

    struct dyad_device_range range;
    if (dyad_device_open(&range, address, SIZE, 0, fault))
        return fault->text;
    dyad_pipeline_copy(range.pipeline, address, sent, SIZE, fault);
    dyad_pipeline_flush(range.pipeline, fault);
    dyad_device_close(&range);
    if (fault->error)
        return fault->text;

    memset(returned, 0, SIZE);
    failure = gpu_read(returned, address, SIZE);
    return failure || memcmp(sent, returned, SIZE) == 0 ? failure : "other bytes came back";
}

int main(void)
{
    int count = 0, status = 0;
    const char *failure = gpu_start(&count);
    if (failure) {
        fprintf(stderr, "there is no CUDA device (%s)\n", failure);
        return 1;
    }
    for (size_t at = 0; at < SIZE; at++)
        sent[at] = (char)(at * 2654435761u >> 21);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int device = ordinal;
        char name[256] = "";
        struct dyad_fault fault = {0};
        gpu.cuDeviceGet(&device, ordinal);
        gpu.cuDeviceGetName(name, sizeof name, device);
        if ((failure = try_device(ordinal, &fault))) {
            fprintf(stderr, "GPU %d (%s): %s\n", ordinal, name, failure);
            status = 1;
        } else {
            printf("GPU %d (%s)\n", ordinal, name);
        }
        gpu.cuDevicePrimaryCtxRelease(device);
    }
    return status;
}
