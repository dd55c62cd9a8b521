/* Writes patterned files, or reads and checks them. See Workload in compile.go. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 1 << 18, WRONG_BYTES = 3 };

static const char *dir;
static uint64_t count, size, seed;
static uint64_t expected[BLOCK / 8];
static char got[BLOCK];

/* Each word depends on the seed, the file and its place, so a block that is stale or misplaced shows. */
static size_t fill(uint64_t file, uint64_t offset)
{
    size_t length = size - offset < BLOCK ? size - offset : BLOCK;
    uint64_t key = (seed * 1000003 + file + 1) * 0xd1342543de82ef95u;
    for (size_t i = 0; i * 8 < length; i++)
        expected[i] = (key + offset / 8 + i) * 0x9e3779b97f4a7c15u;
    return length;
}

static int open_file(char *path, uint64_t file, int flags)
{
    snprintf(path, PATH_MAX, "%s/f%llu", dir, (unsigned long long)file);
    int fd = open(path, flags, 0644);
    if (fd < 0)
        err(1, "open %s", path);
    return fd;
}

static void write_file(uint64_t file)
{
    char path[PATH_MAX];
    int fd = open_file(path, file, O_WRONLY | O_CREAT | O_TRUNC);
    for (uint64_t offset = 0; offset < size; offset += BLOCK) {
        size_t length = fill(file, offset);
        if (write(fd, expected, length) != (ssize_t)length)
            err(1, "write %s", path);
    }
    if (close(fd) != 0)
        err(1, "close %s", path);
}

static void read_file(uint64_t file)
{
    char path[PATH_MAX];
    int fd = open_file(path, file, O_RDONLY);
    for (uint64_t offset = 0;;) {
        size_t length = fill(file, offset);
        ssize_t n = read(fd, got, BLOCK);
        if (n < 0)
            err(1, "read %s", path);
        if ((size_t)n != length || memcmp(got, expected, length) != 0)
            errx(WRONG_BYTES, "%s: wrong bytes in the block at %llu", path, (unsigned long long)offset);
        if (n == 0)
            break;
        offset += length;
    }
    close(fd);
}

static int read_all(int readers)
{
    for (int i = 0; i < readers; i++) {
        pid_t pid = fork();
        if (pid < 0)
            err(1, "fork");
        if (pid == 0) {
            for (uint64_t file = 0; file < count; file++)
                read_file(file);
            exit(0);
        }
    }
    int worst = 0;
    for (int status; wait(&status) > 0;) {
        int code = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
        worst = code > worst ? code : worst;
    }
    return worst;
}

int main(int argc, char **argv)
{
    if (argc < 5 || (strcmp(argv[1], "write") != 0 && strcmp(argv[1], "read") != 0))
        errx(2, "usage: workload write|read DIR COUNT SIZE [SEED [READERS]]");
    dir = argv[2];
    count = strtoull(argv[3], NULL, 10);
    size = strtoull(argv[4], NULL, 10);
    seed = argc > 5 ? strtoull(argv[5], NULL, 10) : 0;
    if (strcmp(argv[1], "read") == 0)
        return read_all(argc > 6 ? atoi(argv[6]) : 1);
    for (uint64_t file = 0; file < count; file++)
        write_file(file);
    return 0;
}
