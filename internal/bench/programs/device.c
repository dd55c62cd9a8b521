/* Reads scattered ranges of DIR/f0 into device memory or, to compare, into host
 * memory. Both are ready before the clock starts, and are checked after it stops.
 *
 *   bench-device device|host DIR COUNT SIZE FILE_SIZE */
#include <dyad/client/dyad_client.h>

#include "../../device/programs/gpu.h"
#include "timed.h"

static void need(const char *failure) {
    if (failure) errx(1, "the GPU: %s", failure);
}

static void read_range(const char *path, long offset, char *into, long size) {
    size_t got = 0;
    if (DYAD_IS_ERROR(dyad_read_range(dyad_ctx_get(), path, 0, offset, into, (size_t)size, &got)) || got != (size_t)size)
        err(1, "read %s at %ld", path, offset);
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "this program is for dyad bench");
    const char *path = file_path(argv[2], 0);
    long count = atol(argv[3]), size = atol(argv[4]), file_size = atol(argv[5]);
    /* The ranges lie side by side, and start over where they would outgrow the file. */
    long places = count < file_size / size ? count : file_size / size;
    size_t total = (size_t)(places * size);
    char *host = malloc(total), *into = host;
    if (!host || DYAD_IS_ERROR(dyad_init_env(DYAD_COMM_RECV, NULL))) err(1, "start");
    memset(host, 1, total);
    if (strcmp(argv[1], "device") == 0) {
        int devices;
        cu_address address = 0;
        need(gpu_start(&devices));
        need(gpu_allocate(0, total, &address));
        into = (char *)(uintptr_t)address;
    }

    double start = await_start();
    for (long i = 0; i < count; i++) read_range(path, range_offset(i, size, file_size), into + i % places * size, size);
    int status = report(start);

    if (into != host) need(gpu_read(host, (uintptr_t)into, total));
    for (long i = count - places; i < count; i++) check_pages(host + i % places * size, size, 0, range_offset(i, size, file_size));
    return status;
}
