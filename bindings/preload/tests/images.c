/* Known kinds of program must be told apart, and damaged files must do no harm. */
#include <sys/mman.h>

#include "../../stub/internal.h"
#include "../image.h"
#include "check.h"

enum { ROUNDS = 20000, SIZE = 1024 };

static int fd;
static char path[DYAD_FD_LINK_MAX];

static bool judge(const void *bytes, size_t length) {
    CHECK(!ftruncate(fd, 0) && pwrite(fd, bytes, length, 0) == (ssize_t)length, "%m");
    return exits_unseen(path);
}

int main(int argc, char **argv) {
    seed(argc, argv);
    fd = memfd_create("image", 0);
    dyad_fd_link(fd, path);
    char own[SIZE], bytes[SIZE];
    CHECK(read(open("/proc/self/exe", O_RDONLY), own, SIZE) == SIZE, "%m");
    CHECK(!exits_unseen("/proc/self/exe") && !judge(own, SIZE), "an ordinary program");
    CHECK(judge(own, 64), "a program without a loader");
    CHECK(!judge("#! /proc/self/exe -x\n", 21), "a script");
    CHECK(!judge(bytes, (size_t)sprintf(bytes, "#!%s", path)), "a script that is its own interpreter");

    for (int round = 0; round < ROUNDS; round++) {
        memcpy(bytes, own, SIZE);
        if (!below(8)) memcpy(bytes, "#!", 2);
        for (size_t flips = below(32); flips; flips--) bytes[4 + below(SIZE - 4)] = (char)below(256);
        judge(bytes, below(SIZE + 1));
    }
    printf("images: 1 passed, 0 failed\n");
}
