/* Reads and checks scattered ranges of DIR/f0 through the C library.
 *
 *   bench-ranges DIR COUNT SIZE FILE_SIZE */
#include <dyad/client/dyad_client.h>

#include "timed.h"

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "this program is for dyad bench");
    const char *path = file_path(argv[1], 0);
    long count = atol(argv[2]), size = atol(argv[3]), file_size = atol(argv[4]);
    char *range = malloc((size_t)size);
    if (!range || DYAD_IS_ERROR(dyad_init_env(DYAD_COMM_RECV, NULL))) err(1, "start");
    dyad_ctx_t *context = dyad_ctx_get();

    double start = await_start();
    for (long i = 0; i < count; i++) {
        long offset = range_offset(i, size, file_size);
        size_t got = 0;
        if (DYAD_IS_ERROR(dyad_read_range(context, path, 0, offset, range, (size_t)size, &got)) || got != (size_t)size)
            err(1, "read %s at %ld", path, offset);
        check_pages(range, size, 0, offset);
    }
    return report(start);
}
