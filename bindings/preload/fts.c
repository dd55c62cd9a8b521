/* fts, for trees that hold or lie in a managed directory. It never changes
 * directory, which callers cannot tell as long as they use fts_accpath. */
#include <fts.h>
#include <limits.h>
#include <stdlib.h>

#include "listing.h"

/* In fts_options, above libc's bits: the walk is ours. */
enum { OURS = 1 << 30 };

typedef int node_order(const FTSENT **, const FTSENT **);

struct tree {
    FTS fts; /* fts_cur is the last node returned, and fts_child its children if listed */
    node_order *order;
    FTSENT *top; /* the roots' parent */
    bool started;
};

/* One block holds the node, its name, its path and its status. */
static FTSENT *new_node(FTSENT *parent, const char *name) {
    size_t name_length = strlen(name), prefix = parent ? parent->fts_pathlen : 0;
    bool needs_slash = prefix && parent->fts_path[prefix - 1] != '/';
    size_t path_length = prefix + needs_slash + name_length;
    if (path_length >= USHRT_MAX) return fail(ENAMETOOLONG), NULL;
    size_t status_at = (sizeof(FTSENT) + name_length + 1 + path_length + 16) & ~(size_t)15;
    char *block = calloc(1, status_at + sizeof(struct stat));
    if (!block) return NULL;

    FTSENT *node = (FTSENT *)block;
    char *path = (char *)mempcpy(block + offsetof(FTSENT, fts_name), name, name_length) + 1;
    if (prefix) memcpy(path, parent->fts_path, prefix);
    if (needs_slash) path[prefix] = '/';
    memcpy(path + prefix + needs_slash, name, name_length);
    node->fts_path = node->fts_accpath = path;
    node->fts_pathlen = (unsigned short)path_length;
    node->fts_namelen = (unsigned short)name_length;
    node->fts_statp = (struct stat *)(block + status_at);
    node->fts_parent = parent;
    node->fts_level = parent ? (short)(parent->fts_level + 1) : FTS_ROOTPARENTLEVEL;
    node->fts_instr = FTS_NOINSTR;
    return node;
}

static void free_siblings(FTSENT *node) {
    for (FTSENT *next; node; node = next) {
        next = node->fts_link;
        free(node);
    }
}

static unsigned short classify(const FTS *fts, FTSENT *node, bool follow) {
    struct stat *status = node->fts_statp;
    follow |= !!(fts->fts_options & FTS_LOGICAL);
    if (stat_at(AT_FDCWD, node->fts_path, status, follow ? 0 : AT_SYMLINK_NOFOLLOW)) {
        int error = errno;
        if (follow && !stat_at(AT_FDCWD, node->fts_path, status, AT_SYMLINK_NOFOLLOW)) return FTS_SLNONE;
        node->fts_errno = error;
        *status = (struct stat){0};
        return FTS_NS;
    }
    if (!S_ISDIR(status->st_mode))
        return S_ISLNK(status->st_mode) ? FTS_SL : S_ISREG(status->st_mode) ? FTS_F : FTS_DEFAULT;
    node->fts_dev = status->st_dev;
    node->fts_ino = status->st_ino;
    node->fts_nlink = status->st_nlink;
    if (node->fts_level > FTS_ROOTLEVEL && is_dot_entry(node->fts_name)) return FTS_DOT;
    for (FTSENT *above = node->fts_parent; above->fts_level >= FTS_ROOTLEVEL; above = above->fts_parent)
        if (above->fts_ino == node->fts_ino && above->fts_dev == node->fts_dev) {
            node->fts_cycle = above;
            return FTS_DC;
        }
    return FTS_D;
}

static int compare_nodes(const void *a, const void *b, void *tree) {
    return ((struct tree *)tree)->order((const FTSENT **)a, (const FTSENT **)b);
}

/* Frees the array. If it is not complete, it frees the nodes too. */
static FTSENT *link_siblings(struct tree *tree, FTSENT **nodes, size_t count, bool complete) {
    if (tree->order && complete) qsort_r(nodes, count, sizeof *nodes, compare_nodes, tree);
    for (size_t i = 1; i < count; i++) nodes[i - 1]->fts_link = nodes[i];
    FTSENT *first = count ? nodes[0] : NULL;
    free(nodes);
    if (!complete) free_siblings(first);
    else errno = 0;
    return complete ? first : NULL;
}

/* NULL with errno 0 means that there are none. */
static FTSENT *list_children(struct tree *tree, FTSENT *parent) {
    int options = tree->fts.fts_options, i;
    struct dirent **entries;
    int total = scan_directory(AT_FDCWD, parent->fts_path, &entries, NULL, NULL);
    if (total < 0) return NULL;
    FTSENT **nodes = calloc((size_t)total + 1, sizeof *nodes);
    size_t count = 0;
    for (i = 0; nodes && i < total; i++) {
        if (is_dot_entry(entries[i]->d_name) && !(options & FTS_SEEDOT)) continue;
        FTSENT *node = nodes[count] = new_node(parent, entries[i]->d_name);
        if (!node) break;
        count++;
        bool unneeded = options & FTS_NOSTAT && options & FTS_PHYSICAL &&
                        entries[i]->d_type != DT_DIR && entries[i]->d_type != DT_UNKNOWN;
        node->fts_info = unneeded ? FTS_NSOK : classify(&tree->fts, node, false);
    }
    free_entries(entries, total);
    return nodes ? link_siblings(tree, nodes, count, i == total) : NULL;
}

static int close_tree(struct tree *tree) {
    free_siblings(tree->fts.fts_child);
    for (FTSENT *node = tree->fts.fts_cur, *parent; node && node != tree->top; node = parent) {
        parent = node->fts_parent;
        free_siblings(node);
    }
    free(tree->top);
    free(tree);
    return 0;
}

static FTS *open_tree(char *const *paths, size_t total, int options, node_order *order) {
    struct tree *tree = calloc(1, sizeof *tree);
    if (!tree) return NULL;
    *tree = (struct tree){.order = order, .top = new_node(NULL, "")};
    tree->fts.fts_options = options | FTS_NOCHDIR | OURS;
    FTSENT **roots = tree->top ? calloc(total, sizeof *roots) : NULL;
    size_t count = 0;
    for (; roots && count < total && (roots[count] = new_node(tree->top, paths[count])); count++)
        roots[count]->fts_info = classify(&tree->fts, roots[count], options & FTS_COMFOLLOW);
    if (roots) tree->fts.fts_child = link_siblings(tree, roots, count, count == total);
    if (tree->fts.fts_child) return &tree->fts;
    close_tree(tree);
    return NULL;
}

EXPORT FTS *fts_open(char *const *paths, int options, node_order *order) {
    bool ours = false, valid = !(options & ~FTS_OPTIONMASK);
    size_t total = 0;
    for (; paths[total]; total++) {
        ours = ours || may_lead_inside(paths[total]);
        valid = valid && paths[total][0];
    }
    return ours && valid ? open_tree(paths, total, options, order)
                         : NEXT(fts_open)(paths, options, order);
}
ALIAS(fts64_open, fts_open);

/* A root is named by its whole path until it is visited. */
static void arrive_at_root(FTS *fts, FTSENT *root) {
    char *name = (char *)root + offsetof(FTSENT, fts_name), *slash = strrchr(name, '/');
    if (slash && (slash != name || slash[1])) memmove(name, slash + 1, strlen(slash));
    root->fts_namelen = (unsigned short)strlen(name);
    fts->fts_dev = root->fts_dev;
}

/* Moves to the first of these siblings that is not to be skipped, or else up. */
static FTSENT *move_on(struct tree *tree, FTSENT *node, FTSENT *parent) {
    for (FTSENT *next; node && node->fts_instr == FTS_SKIP; node = next) {
        next = node->fts_link;
        free(node);
    }
    if (node && node->fts_level == FTS_ROOTLEVEL) arrive_at_root(&tree->fts, node);
    if (node && node->fts_instr == FTS_FOLLOW) {
        node->fts_info = classify(&tree->fts, node, true);
        node->fts_instr = FTS_NOINSTR;
    }
    if (!node && parent == tree->top) errno = 0;
    else if (!node) (node = parent)->fts_info = FTS_DP;
    return tree->fts.fts_cur = node;
}

static FTSENT *read_tree(struct tree *tree) {
    FTS *fts = &tree->fts;
    FTSENT *node = fts->fts_cur, *children = fts->fts_child;
    fts->fts_child = NULL;
    tree->started = true;
    if (!node) return move_on(tree, children, tree->top);

    int instruction = node->fts_instr;
    node->fts_instr = FTS_NOINSTR;
    bool is_link = node->fts_info == FTS_SL || node->fts_info == FTS_SLNONE;
    if (instruction == FTS_AGAIN || (instruction == FTS_FOLLOW && is_link)) {
        free_siblings(children);
        node->fts_info = classify(fts, node, instruction == FTS_FOLLOW);
        return node;
    }
    if (node->fts_info != FTS_D) {
        FTSENT *next = node->fts_link, *parent = node->fts_parent;
        free(node);
        return move_on(tree, next, parent);
    }
    if (instruction == FTS_SKIP || (fts->fts_options & FTS_XDEV && node->fts_dev != fts->fts_dev)) {
        free_siblings(children);
        return move_on(tree, NULL, node);
    }
    if (children || (children = list_children(tree, node)) || !errno) return move_on(tree, children, node);
    node->fts_errno = errno;
    node->fts_info = FTS_DNR;
    return node;
}

static struct tree *tree_of(FTS *fts) { return fts->fts_options & OURS ? (struct tree *)fts : NULL; }

EXPORT FTSENT *fts_read(FTS *fts) {
    if (tree_of(fts)) return read_tree(tree_of(fts));
    FTSENT *node = NEXT(fts_read)(fts);
    forget_directories();
    return node;
}
ALIAS(fts64_read, fts_read);

EXPORT FTSENT *fts_children(FTS *fts, int options) {
    struct tree *tree = tree_of(fts);
    if (!tree) return NEXT(fts_children)(fts, options);
    errno = options && options != FTS_NAMEONLY ? EINVAL : 0;
    if (errno) return NULL;
    if (!tree->started) return fts->fts_child;
    if (!fts->fts_cur || fts->fts_cur->fts_info != FTS_D) return NULL;
    free_siblings(fts->fts_child);
    return fts->fts_child = list_children(tree, fts->fts_cur);
}
ALIAS(fts64_children, fts_children);

EXPORT int fts_close(FTS *fts) {
    if (tree_of(fts)) return close_tree(tree_of(fts));
    int result = NEXT(fts_close)(fts);
    forget_directories();
    return result;
}
ALIAS(fts64_close, fts_close);
