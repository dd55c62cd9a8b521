/* Writing files whose every page can be checked, and checking them. */
#ifndef DYAD_BENCH_CONTENT_H
#define DYAD_BENCH_CONTENT_H

#include "timed.h"

static char content[1 << 20];

static inline void prepare_content(void) {
    for (size_t at = 0; at < sizeof content; at++) content[at] = (char)(at * 2654435761u >> 13);
}

static inline void sleep_until(double moment) {
    double left = moment - clock_seconds();
    if (left > 0) usleep((useconds_t)(left * 1e6));
}

/* Returns the file still open. The rate is in bytes a second, or zero for no limit. */
static inline int fill_file(const char *dir, long file, long size, double rate) {
    int fd = open_file(dir, file, O_WRONLY | O_CREAT | O_TRUNC);
    double start = rate > 0 ? clock_seconds() : 0;
    for (long offset = 0, length; offset < size; offset += length) {
        length = size - offset < (long)sizeof content ? size - offset : (long)sizeof content;
        for (long at = 0; at < length; at += PAGE) memcpy(content + at, &(uint64_t){page_mark(file, offset + at)}, WORD);
        if (rate > 0) sleep_until(start + (double)(offset + length) / rate);
        if (write(fd, content, (size_t)length) != length) err(1, "write %s", file_path(dir, file));
    }
    return fd;
}

static inline void close_written(int fd, const char *dir, long file) {
    if (close(fd) < 0) err(1, "close %s", file_path(dir, file));
}

static inline void check_file(const char *dir, long file, long size) {
    int fd = open_file(dir, file, O_RDONLY);
    long offset = 0;
    for (long length; (length = read(fd, content, sizeof content)) > 0; offset += length) check_pages(content, length, file, offset);
    if (offset != size) errx(1, "%s has %ld bytes, not %ld", file_path(dir, file), offset, size);
    close(fd);
}

#endif
