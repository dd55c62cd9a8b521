/* ftw and nftw, for trees that hold or lie in a managed directory. */
#include <ftw.h>
#include <search.h>
#include <stdlib.h>

#include "listing.h"
#include "versions.h"
#include "writers.h"

typedef int ftw_visitor(const char *, const struct stat *, int);
typedef int nftw_visitor(const char *, const struct stat *, int, struct FTW *);

struct walk {
    ftw_visitor *plain_visitor;
    nftw_visitor *visitor;
    int flags, origin; /* origin is where the path starts, since FTW_CHDIR moves us */
    dev_t device;
    void *seen; /* the directories entered, when links are followed */
    char path[DYAD_PATH_MAX];
};

static int visit(struct walk *walk, const struct stat *status, int kind, struct FTW place) {
    if (walk->visitor) return walk->visitor(walk->path, status, kind, &place);
    return walk->plain_visitor(walk->path, status, kind == FTW_SLN ? FTW_NS : kind);
}

static bool asks(const struct walk *walk, int result, int action) {
    return walk->flags & FTW_ACTIONRETVAL && result == action;
}

/* With FTW_CHDIR, moves to the directory that the path's first bytes name. */
static int move_to(struct walk *walk, size_t length) {
    if (!(walk->flags & FTW_CHDIR)) return 0;
    char cut = walk->path[length];
    walk->path[length] = 0;
    int result = fchdir(walk->origin) || (length && NEXT(chdir)(walk->path)) ? -1 : 0;
    walk->path[length] = cut;
    forget_directories();
    return result;
}

static int compare_ids(const void *a, const void *b) { return (a > b) - (a < b); }

static void keep_id(void *id) { (void)id; }

static int is_real_entry(const struct dirent *entry) { return !is_dot_entry(entry->d_name); }

static int walk_entry(struct walk *walk, struct FTW place);

static int walk_children(struct walk *walk, struct dirent **entries, int count, int level) {
    size_t length = strlen(walk->path), base = length + (walk->path[length - 1] != '/');
    int result = move_to(walk, length);
    for (int i = 0; !result && i < count; i++) {
        walk->path[base - 1] = '/';
        struct text name = text_in(walk->path + base, sizeof walk->path - base);
        text_add(&name, entries[i]->d_name);
        result = name.cut ? fail(ENAMETOOLONG) : walk_entry(walk, (struct FTW){(int)base, level});
    }
    walk->path[length] = 0;
    return asks(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

static int walk_directory(struct walk *walk, const struct stat *status, struct FTW place) {
    if (!(walk->flags & FTW_PHYS)) {
        void *id = (void *)id_of(status);
        if (tfind(id, &walk->seen, compare_ids)) return 0;
        if (!tsearch(id, &walk->seen, compare_ids)) return -1;
    }
    struct dirent **entries;
    if (strlen(walk->path) + 2 > sizeof walk->path) return fail(ENAMETOOLONG);
    int count = scan_directory(walk->origin, walk->path, &entries, is_real_entry, NULL);
    if (count < 0) return errno == EACCES ? visit(walk, status, FTW_DNR, place) : -1;

    int result = walk->flags & FTW_DEPTH ? 0 : visit(walk, status, FTW_D, place);
    if (!result) result = walk_children(walk, entries, count, place.level + 1);
    free_entries(entries, count);
    if (!result && walk->flags & FTW_DEPTH) result = visit(walk, status, FTW_DP, place);
    return move_to(walk, (size_t)place.base) ? -1 : result;
}

static int walk_entry(struct walk *walk, struct FTW place) {
    struct stat status = {0};
    bool physical = walk->flags & FTW_PHYS;
    int kind = FTW_F;
    if (stat_at(walk->origin, walk->path, &status, physical ? AT_SYMLINK_NOFOLLOW : 0)) {
        if (errno != ENOENT && errno != EACCES) return -1;
        bool dangles = !physical && !stat_at(walk->origin, walk->path, &status, AT_SYMLINK_NOFOLLOW) &&
                       S_ISLNK(status.st_mode);
        if (!dangles && !place.level) return -1;
        kind = dangles ? FTW_SLN : FTW_NS;
    } else if (S_ISLNK(status.st_mode)) {
        kind = FTW_SL;
    }
    if (!place.level) walk->device = status.st_dev;
    if (walk->flags & FTW_MOUNT && kind != FTW_NS && status.st_dev != walk->device) return 0;
    int result = S_ISDIR(status.st_mode) ? walk_directory(walk, &status, place)
                                         : visit(walk, &status, kind, place);
    return asks(walk, result, FTW_SKIP_SUBTREE) ? 0 : result;
}

static int walk_tree(const char *path, ftw_visitor *plain_visitor, nftw_visitor *visitor, int flags) {
    struct walk walk = {plain_visitor, visitor, flags, AT_FDCWD, 0, NULL, ""};
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    memcpy(walk.path, path, length);
    const char *slash = strrchr(walk.path, '/');
    struct FTW place = {slash ? (int)(slash + 1 - walk.path) : 0, 0};
    if (flags & FTW_CHDIR &&
        (walk.origin = (int)from_kernel(SYS(openat, AT_FDCWD, ".", O_PATH | O_CLOEXEC))) < 0)
        return -1;

    struct stat status;
    if (flags & FTW_CHDIR) stat_at(AT_FDCWD, walk.path, &status, 0); /* makes its parents */
    int result = move_to(&walk, (size_t)place.base) ? -1 : walk_entry(&walk, place);
    int saved = errno;
    move_to(&walk, 0);
    if (flags & FTW_CHDIR) close_descriptor(walk.origin);
    tdestroy(walk.seen, keep_id);
    errno = saved;
    return asks(&walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

EXPORT int ftw(const char *path, ftw_visitor *visitor, int descriptors) {
    return may_lead_inside(path) ? walk_tree(path, visitor, NULL, 0)
                                 : NEXT(ftw)(path, visitor, descriptors);
}
ALIAS(ftw64, ftw);

static int nftw_with(__typeof__(&nftw) next, const char *path, nftw_visitor *visitor,
                     int descriptors, int flags) {
    if (may_lead_inside(path)) return walk_tree(path, NULL, visitor, flags);
    int result = next(path, visitor, descriptors, flags);
    forget_directories();
    return result;
}

/* The old version ignores the flags that came after it. */
EXPORT int nftw_old(const char *path, nftw_visitor *visitor, int descriptors, int flags) {
    return nftw_with(NEXT_OLD(nftw), path, visitor, descriptors, flags & ~FTW_ACTIONRETVAL);
}

EXPORT int nftw_new(const char *path, nftw_visitor *visitor, int descriptors, int flags) {
    return nftw_with(NEXT_NEW(nftw), path, visitor, descriptors, flags);
}
EXPORT_VERSIONS_AND_64(nftw);
