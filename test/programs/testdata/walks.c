/* walks WAY DIR: prints a tree through one of libc's own walks. Those without
 * an order print lines for the caller to sort. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long size_of(const struct stat *status) { return S_ISDIR(status->st_mode) ? 0 : status->st_size; }

static int show_plain(const char *path, const struct stat *status, int kind) {
    printf("%s %d %ld\n", path, kind, kind == FTW_NS ? 0 : size_of(status));
    return 0;
}

static int show_placed(const char *path, const struct stat *status, int kind, struct FTW *place) {
    char here[4096];
    printf("%s %d %s ", path + place->base, place->level, getcwd(here, sizeof here));
    return show_plain(path, status, kind);
}

static int show_pruned(const char *path, const struct stat *status, int kind, struct FTW *place) {
    show_placed(path, status, kind, place);
    return strcmp(path + place->base, "deep") ? FTW_CONTINUE : FTW_SKIP_SUBTREE;
}

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

static void walk_fts(char *root, int options, int steer) {
    FTS *fts = fts_open((char *[]){root, NULL}, options, by_name);
    for (FTSENT *node; (node = fts_read(fts));) {
        printf("%s %s %d %d", node->fts_path, node->fts_name, node->fts_level, node->fts_info);
        if (!(options & FTS_NOSTAT)) printf(" %ld", size_of(node->fts_statp));
        if (steer && node->fts_info == FTS_SL) fts_set(fts, node, FTS_FOLLOW);
        if (steer && node->fts_info == FTS_D && !strcmp(node->fts_name, "deep")) fts_set(fts, node, FTS_SKIP);
        else if (steer)
            for (FTSENT *child = fts_children(fts, 0); child; child = child->fts_link) printf(" %s", child->fts_name);
        putchar('\n');
    }
    if (fts_close(fts)) err(1, "fts_close");
}

static void walk_glob(void) {
    const char *patterns[] = {"*", "*/*", "s?b/deep/*.c", "sub/one", "*/", "{top,sub/deep}"};
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        glob_t found;
        printf("%d\n", glob(patterns[i], GLOB_MARK | GLOB_BRACE, NULL, &found));
        for (size_t j = 0; j < found.gl_pathc; j++) puts(found.gl_pathv[j]);
        globfree(&found);
    }
}

static void walk_scandir(const char *root) {
    struct dirent **entries;
    int count = scandir(root, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        printf("%s %d\n", entries[i]->d_name, entries[i]->d_type);
        free(entries[i]);
    }
    free(entries);
}

static void walk_stream(const char *root) {
    DIR *stream = fdopendir(open(root, O_DIRECTORY));
    for (int pass = 0; pass < 2; pass++, rewinddir(stream))
        for (long place = telldir(stream); readdir(stream); place = telldir(stream)) {
            seekdir(stream, place);
            puts(readdir(stream)->d_name);
        }
    closedir(stream);
}

static void walk_records(const char *root) {
    int fd = open(root, O_DIRECTORY);
    _Alignas(struct dirent64) char records[64];
    for (int pass = 0; pass < 2; pass++, lseek(fd, 0, SEEK_SET))
        for (ssize_t size; (size = getdents64(fd, records, sizeof records)) > 0;)
            for (char *at = records; at < records + size;) {
                unsigned short length;
                memcpy(&length, at + __builtin_offsetof(struct dirent64, d_reclen), sizeof length);
                puts(at + __builtin_offsetof(struct dirent64, d_name));
                at += length;
            }
}

int main(int argc, char **argv) {
    if (argc != 3 || chdir(argv[2])) return 2;
    char *way = argv[1], *root = argv[2];
    if (!strcmp(way, "ftw")) return ftw(root, show_plain, 4);
    if (!strcmp(way, "nftw")) return nftw("sub/", show_placed, 4, 0);
    if (!strcmp(way, "nftw-depth")) return nftw("sub", show_placed, 4, FTW_PHYS | FTW_DEPTH | FTW_CHDIR);
    if (!strcmp(way, "nftw-prune")) return nftw(".", show_pruned, 4, FTW_PHYS | FTW_ACTIONRETVAL);
    if (!strcmp(way, "fts")) walk_fts("sub/../sub", FTS_PHYSICAL, 0);
    if (!strcmp(way, "fts-logical")) walk_fts("./sub", FTS_LOGICAL | FTS_SEEDOT, 0);
    if (!strcmp(way, "fts-nostat")) walk_fts("sub/", FTS_PHYSICAL | FTS_NOSTAT, 0);
    if (!strcmp(way, "fts-steered")) walk_fts(".", FTS_PHYSICAL | FTS_NOCHDIR, 1);
    if (!strcmp(way, "glob")) walk_glob();
    if (!strcmp(way, "scandir")) walk_scandir(root);
    if (!strcmp(way, "stream")) walk_stream(root);
    if (!strcmp(way, "records")) walk_records(root);
    return 0;
}
