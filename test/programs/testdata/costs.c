/* costs CALL PATH: prints the nanoseconds that a call and its close take through
 * libc itself and through whatever is preloaded. The two take turns, and each
 * one's best round counts, so that a busy machine slows neither alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 200, CALLS = 500 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#define FROM(library, name) __typeof__(name) *name##_ = dlsym(library, #name)

static double round_through(void *library, const char *call, int dirfd, const char *path) {
    FROM(library, open);
    FROM(library, openat);
    FROM(library, close);
    FROM(library, fopen);
    FROM(library, fclose);
    int streams = !strcmp(call, "fopen");
    double start = now();
    for (int i = 0; i < CALLS; i++) {
        FILE *stream = streams ? fopen_(path, "r") : NULL;
        if (streams ? !stream || fclose_(stream)
                    : close_(dirfd < 0 ? open_(path, O_RDONLY) : openat_(dirfd, path, O_RDONLY)))
            err(1, "%s", path);
    }
    return (now() - start) / CALLS;
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: costs open|openat|fopen PATH");
    const char *path = argv[2];
    int dirfd = -1;
    if (!strcmp(argv[1], "openat")) {
        dirfd = open(dirname(strdup(path)), O_DIRECTORY);
        path = basename(argv[2]);
    }
    void *libraries[] = {dlopen("libc.so.6", RTLD_NOW), RTLD_DEFAULT};
    double best[] = {1e18, 1e18};
    for (int i = 0; i < 2 * ROUNDS; i++) {
        double cost = round_through(libraries[i % 2], argv[1], dirfd, path);
        if (cost < best[i % 2]) best[i % 2] = cost;
    }
    printf("%f %f\n", best[0], best[1]);
    return 0;
}
