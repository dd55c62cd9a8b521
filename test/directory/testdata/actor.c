/* An ordinary program that makes one file operation below the directory in its argument for each
 * line "VERB PATH OTHER NUMBER OFFSET" on its standard input, a socket. It answers there with the
 * line "ERRNO LENGTH" and that many bytes. A write puts NUMBER copies of OTHER in the file. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char verb[16], other[1024], bytes[16 << 20];
static long number, offset, length;

static const struct {
    const char *verb;
    int flags;
} writes[] = {
    {"create", O_WRONLY | O_CREAT | O_EXCL},   {"write", O_WRONLY | O_CREAT | O_TRUNC},
    {"append", O_WRONLY | O_CREAT | O_APPEND}, {"extend", O_WRONLY | O_APPEND},
    {"rewrite", O_WRONLY | O_TRUNC},           {"patch", O_RDWR},
};

static int is(const char *name) { return !strcmp(verb, name); }

/* Closes, and keeps the errno of the first failure. */
static int finish(int fd, int failed)
{
    int error = errno, result = close(fd);
    if (failed)
        errno = error;
    return failed || result;
}

static int write_file(const char *path, int flags)
{
    long each = strlen(other), size = number * each;
    for (long at = 0; at < size; at += each)
        memcpy(bytes + at, other, each);
    int fd = open(path, flags, 0644);
    if (fd < 0)
        return -1;
    errno = ENOSPC; /* for a short write */
    return finish(fd, (is("patch") ? pwrite(fd, bytes, size, offset) : write(fd, bytes, size)) != size);
}

static int read_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return -1;
    long n;
    while ((n = read(fd, bytes + length, sizeof bytes - length)) > 0)
        length += n;
    return finish(fd, n < 0);
}

/* Tells only what must be the same on every node. */
static int describe(const char *path)
{
    struct stat st;
    if (is("stat") ? stat(path, &st) : lstat(path, &st))
        return -1;
    if (S_ISDIR(st.st_mode))
        length = sprintf(bytes, "directory with %ld links", (long)st.st_nlink);
    else
        length = sprintf(bytes, "mode %o, %ld bytes", st.st_mode, (long)st.st_size);
    return 0;
}

static int is_named(const struct dirent *entry) { return strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."); }

/* Marks types as ls -F does. */
static int list(const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_named, alphasort);
    if (count < 0)
        return -1;
    for (int i = 0; i < count; i++) {
        int type = entries[i]->d_type;
        const char *mark = type == DT_REG ? "" : type == DT_DIR ? "/" : type == DT_LNK ? "@" : "?";
        length += sprintf(bytes + length, "%s%s%s", i ? " " : "", entries[i]->d_name, mark);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

static int perform(const char *path, const char *second)
{
    for (size_t i = 0; i < sizeof writes / sizeof *writes; i++)
        if (is(writes[i].verb))
            return write_file(path, writes[i].flags);
    if (is("read"))
        return read_file(path);
    if (is("stat") || is("lstat"))
        return describe(path);
    if (is("list"))
        return list(path);
    if (is("rename"))
        return rename(path, second);
    if (is("noreplace") || is("exchange"))
        return renameat2(AT_FDCWD, path, AT_FDCWD, second, is("exchange") ? RENAME_EXCHANGE : RENAME_NOREPLACE);
    if (is("link"))
        return link(path, second);
    if (is("symlink"))
        return symlink(other, path);
    if (is("readlink"))
        return (length = readlink(path, bytes, PATH_MAX)) < 0;
    if (is("chmod"))
        return chmod(path, number);
    if (is("unlink"))
        return unlink(path);
    if (is("mkdir"))
        return mkdir(path, 0755);
    if (is("rmdir"))
        return rmdir(path);
    abort();
}

int main(int argc, char **argv)
{
    char name[1024], path[PATH_MAX], second[PATH_MAX];
    FILE *answers = fdopen(dup(STDIN_FILENO), "w");
    if (argc != 2 || !answers)
        return 2;
    while (scanf("%15s %1023s %1023s %ld %ld", verb, name, other, &number, &offset) == 5) {
        snprintf(path, sizeof path, "%s/%s", argv[1], name);
        snprintf(second, sizeof second, "%s/%s", argv[1], other);
        length = 0;
        int error = perform(path, second) ? errno : 0;
        if (error)
            length = 0;
        fprintf(answers, "%d %ld\n", error, length);
        fwrite(bytes, 1, length, answers);
        fflush(answers);
    }
    return 0;
}
