/* An ordinary program that visits files in ways that are hard to foresee.
 *
 *   bench-visit listed|shuffled DIR COUNT SIZE   reads and checks them in that order
 *   bench-visit absent          DIR COUNT SIZE   stats the COUNT names that would come after them
 *   bench-visit peek            DIR COUNT SIZE   checks COUNT scattered pages of the first
 *
 * listed needs unnumbered names. */
#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "content.h"

static long *new_order(long count) {
    long *order = calloc((size_t)count, sizeof *order);
    if (!order) err(1, "start");
    return order;
}

static void read_in_order(const char *dir, long count, long size, long *order) {
    for (long i = 0; i < count; i++) check_file(dir, order[i], size);
    free(order);
}

static void listed(const char *dir, long count, long size) {
    long *order = new_order(count), seen = 0;
    DIR *stream = opendir(dir);
    if (!stream) err(1, "list %s", dir);
    for (struct dirent *entry; (entry = readdir(stream));) {
        long file = file_named(entry->d_name);
        if (file < 0) continue;
        if (seen < count) order[seen] = file;
        seen++;
    }
    closedir(stream);
    if (seen != count) errx(1, "%s lists %ld files, not %ld", dir, seen, count);
    read_in_order(dir, count, size, order);
}

/* The generator is never seeded, so that every round has the same order. */
static void shuffled(const char *dir, long count, long size) {
    long *order = new_order(count);
    for (long file = 0; file < count; file++) {
        long place = random() % (file + 1);
        order[file] = order[place];
        order[place] = file;
    }
    read_in_order(dir, count, size, order);
}

static void absent(const char *dir, long count, long size) {
    (void)size;
    for (long file = count; file < 2 * count; file++) {
        const char *path = file_path(dir, file);
        if (stat(path, &(struct stat){0}) == 0) errx(1, "%s exists", path);
        if (errno != ENOENT) err(1, "stat %s", path);
    }
}

static void peek(const char *dir, long count, long size) {
    int fd = open_file(dir, 0, O_RDONLY);
    for (long i = 0; i < count; i++) {
        long offset = range_offset(i, PAGE, size);
        if (pread(fd, content, PAGE, offset) != PAGE) errx(1, "cannot read %s at %ld", file_path(dir, 0), offset);
        check_pages(content, PAGE, 0, offset);
    }
    close(fd);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*visit)(const char *dir, long count, long size);
    } ways[] = {{"listed", listed}, {"shuffled", shuffled}, {"absent", absent}, {"peek", peek}};
    argc = choose_names(argc, argv);
    for (size_t i = 0; argc == 5 && i < sizeof ways / sizeof *ways; i++) {
        if (strcmp(argv[1], ways[i].name) != 0) continue;
        double start = await_start();
        ways[i].visit(argv[2], atol(argv[3]), atol(argv[4]));
        return report(start);
    }
    errx(2, "this program is for dyad bench");
}
