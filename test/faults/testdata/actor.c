/* An ordinary program that makes one file operation for each line on its standard input, a
 * socket, and answers "ERRNO ID SIZE" there. A file's bytes follow from its ID, and begin with
 * that and its size. A read of any other bytes answers with the ID -1. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST = 4 << 20, PIECE = 64 << 10 };

static uint64_t words[LARGEST / 8 + 2], got[LARGEST / 8 + 2];
static long id, size;

static void fill(void)
{
    words[0] = id;
    words[1] = size;
    for (long i = 2; i * 8 < size; i++)
        words[i] = (id * 0xd1342543de82ef95u + i) * 0x9e3779b97f4a7c15u;
}

static int write_file(const char *path, int flags, int dies)
{
    int fd = open(path, flags, 0644);
    if (fd < 0)
        return -1;
    fill();
    for (long at = 0, end = dies ? size / 2 : size, n; at < end; at += n)
        if ((n = write(fd, (char *)words + at, end - at < PIECE ? end - at : PIECE)) < 0)
            return -1;
    if (dies)
        raise(SIGKILL);
    return flags & O_TRUNC || ftruncate(fd, size) == 0 ? close(fd) : -1;
}

static int read_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return -1;
    long n;
    for (size = 0; (n = read(fd, (char *)got + size, sizeof got - size)) > 0;)
        size += n;
    id = got[0];
    fill();
    if (size < 16 || memcmp(got, words, size) != 0)
        id = -1;
    return close(fd) | n;
}

static int describe(const char *path)
{
    struct stat st = {0};
    int result = stat(path, &st);
    size = st.st_size;
    return result;
}

static int perform(const char *verb, const char *path, const char *other)
{
    const int anew = O_WRONLY | O_CREAT | O_TRUNC;
    if (!strcmp(verb, "write") || !strcmp(verb, "die"))
        return write_file(path, anew, verb[0] == 'd');
    if (!strcmp(verb, "edit"))
        return write_file(path, O_RDWR, 0);
    if (!strcmp(verb, "replace"))
        return write_file(other, anew, 0) ? -1 : rename(other, path);
    if (!strcmp(verb, "rename"))
        return rename(path, other);
    if (!strcmp(verb, "remove"))
        return unlink(path);
    return strcmp(verb, "stat") ? read_file(path) : describe(path);
}

int main(void)
{
    char verb[16], path[256], other[256];
    while (scanf("%15s %255s %255s %ld %ld", verb, path, other, &id, &size) == 5) {
        int error = perform(verb, path, other) ? errno : 0;
        dprintf(STDIN_FILENO, "%d %ld %ld\n", error, id, size);
    }
    return 0;
}
