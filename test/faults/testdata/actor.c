/* An ordinary program that makes one file operation for each line on its standard input, a
 * socket, and answers "ERRNO ID SIZE STREAMED" there. A file's bytes follow from its ID, and begin
 * with that. Most blocks after the first are alike for all IDs. A read of any other bytes answers with the ID -1. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST = 4 << 20, PIECE = 64 << 10, BLOCK = 1 << 20, LINGER_US = 50000 };

static uint64_t words[LARGEST / 8 + 2], got[LARGEST / 8 + 2];
static long id, size, streamed;

static void fill(void)
{
    words[0] = id;
    for (long i = 1; i * 8 < size; i++) {
        long block = i * 8 / BLOCK, seed = block == 0 || block == id % 8 ? id : 0;
        words[i] = (seed * 0xd1342543de82ef95u + i) * 0x9e3779b97f4a7c15u;
    }
}

enum manner { PLAIN, DIES, LINGERS, TWEAKS };

static int write_file(const char *path, int flags, enum manner manner)
{
    int fd = open(path, flags, 0644);
    if (fd < 0)
        return -1;
    fill();
    long at = flags & O_APPEND ? lseek(fd, 0, SEEK_END) : 0;
    for (long end = manner == DIES ? size / 2 : size, n; at < end; at += n) {
        char *piece = (char *)words + at;
        n = end - at < PIECE ? end - at : PIECE;
        if (manner == TWEAKS && pread(fd, got, n, at) == n && !memcmp(got, piece, n))
            continue;
        if ((n = pwrite(fd, piece, n, at)) < 0)
            return -1;
    }
    /* That is long enough for other nodes to begin on it. */
    if (manner == DIES || manner == LINGERS)
        usleep(LINGER_US);
    if (manner == DIES)
        raise(SIGKILL);
    return flags & (O_TRUNC | O_APPEND) || ftruncate(fd, size) == 0 ? close(fd) : -1;
}

static int read_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return -1;
    long n;
    streamed = lseek(fd, 0, SEEK_CUR) < 0;
    for (size = 0; (n = read(fd, (char *)got + size, sizeof got - size)) > 0;)
        size += n;
    id = got[0];
    fill();
    if (size < 16 || memcmp(got, words, size) != 0)
        id = -1;
    int error = errno;
    close(fd);
    errno = error;
    return n;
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
    if (!strcmp(verb, "write") || !strcmp(verb, "die") || !strcmp(verb, "linger"))
        return write_file(path, anew, verb[0] == 'd' ? DIES : verb[0] == 'l' ? LINGERS : PLAIN);
    if (!strcmp(verb, "edit"))
        return write_file(path, O_RDWR, TWEAKS);
    if (!strcmp(verb, "append"))
        return write_file(path, O_WRONLY | O_APPEND, PLAIN);
    if (!strcmp(verb, "replace"))
        return write_file(other, anew, PLAIN) ? -1 : rename(other, path);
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
        streamed = 0;
        int error = perform(verb, path, other) ? errno : 0;
        dprintf(STDIN_FILENO, "%d %ld %ld %ld\n", error, id, size, streamed);
    }
    return 0;
}
