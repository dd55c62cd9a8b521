/* What the timed programs share. Each prints a line when it is ready, starts
 * when its standard input ends, and prints the seconds that its work took. So
 * several can start together, and none is charged for being loaded. */
#ifndef DYAD_BENCH_TIMED_H
#define DYAD_BENCH_TIMED_H

#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "names.h"

enum { PAGE = 4096, WORD = sizeof(uint64_t) };

static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double await_start(void) {
    puts("ready");
    fflush(stdout);
    for (char ignored; read(STDIN_FILENO, &ignored, 1) > 0;) continue;
    return clock_seconds();
}

static inline int report(double start) { return printf("%.9f\n", clock_seconds() - start) < 0; }

static inline int open_file(const char *dir, long file, int flags) {
    int fd = open(file_path(dir, file), flags, 0644);
    if (fd < 0) err(1, "open %s", file_path(dir, file));
    return fd;
}

/* Each page of each file starts with a word of its own. */
static inline uint64_t page_mark(long file, long offset) { return ~((uint64_t)file << 40 | (uint64_t)offset / PAGE); }

static inline void check_pages(const char *data, long size, long file, long offset) {
    for (long at = 0; at + WORD <= size; at += PAGE) {
        uint64_t mark = page_mark(file, offset + at);
        if (memcmp(data + at, &mark, WORD) != 0) errx(1, "file %ld has wrong bytes at %ld", file, offset + at);
    }
}

/* Scatters ranges over a file, each at the start of a page. */
static inline long range_offset(long index, long size, long file_size) {
    return (long)((uint64_t)index * 2654435761u % (uint64_t)((file_size - size) / PAGE + 1)) * PAGE;
}

#endif
