/* ranges PATH COUNT: prints the nanoseconds that COUNT random 64 KiB reads take. */
#include <dyad/client/dyad_client.h>
#include <time.h>

#include "check.h"

int main(int argc, char **argv)
{
    static char bytes[64 << 10];
    dyad_file_info_t info;
    CHECK(argc == 3 && dyad_init_env(DYAD_COMM_RECV, NULL) == DYAD_RC_OK);
    CHECK(dyad_stat(dyad_ctx_get(), argv[1], true, &info) == DYAD_RC_OK);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    srandom((unsigned)start.tv_nsec);
    for (int left = atoi(argv[2]); left > 0; left--) {
        size_t count;
        int64_t offset = random() % (info.size - (int64_t)sizeof bytes);
        CHECK(dyad_read_range(dyad_ctx_get(), argv[1], 0, offset, bytes, sizeof bytes, &count) == DYAD_RC_OK);
        CHECK(count == sizeof bytes);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%lld", (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
    return 0;
}
