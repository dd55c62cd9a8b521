/* Calls that make, move and remove names. */
#include <stdio.h>
#include <stdlib.h>

#include "../stub/names.h"
#include "writers.h"

/* Has the service make a change, and sets *declined if that is left to the program. */
static int change_name(struct answer *name, struct dyad_call call, int dirfd, const char *path,
                       bool *declined) {
    int error = dyad_stub_change_name(&stub, &call, dirfd, path, false, name->path);
    name->managed = call.path != NULL;
    name->outcome = call.outcome;
    *declined = !error && call.outcome & DYAD_OUTCOME_DECLINED;
    forget_directories();
    end_windows();
    return error;
}

static int report_change(const struct answer *name) {
    return result_of(name->managed ? tell(DYAD_OP_CHANGED, 0, name->path) : 0);
}

NOINLINE static int mkdir_managed(int dirfd, const char *path, mode_t mode) {
    struct answer name;
    bool declined;
    int error = change_name(&name, (struct dyad_call){.op = DYAD_OP_MAKE_DIR, .a = mode}, dirfd, path, &declined);
    if (!declined) return result_of(error);
    return NEXT(mkdirat)(dirfd, path, mode) ? -1 : report_change(&name);
}

EXPORT int mkdir(const char *path, mode_t mode) {
    return is_outside(AT_FDCWD, path) ? NEXT(mkdir)(path, mode) : mkdir_managed(AT_FDCWD, path, mode);
}

EXPORT int mkdirat(int dirfd, const char *path, mode_t mode) {
    return is_outside(dirfd, path) ? NEXT(mkdirat)(dirfd, path, mode) : mkdir_managed(dirfd, path, mode);
}

/* Its names are random, so no other node claims the same. */
NOINLINE static char *mkdtemp_managed(char *template) {
    struct answer name;
    bool taken;
    int error = prepare_name(&name, AT_FDCWD, template, &taken);
    if (error) return fail(error), NULL;
    if (!NEXT(mkdtemp)(template)) return NULL;
    name.managed = name.managed && !dyad_stub_resolve(AT_FDCWD, template, false, name.path);
    return report_change(&name) ? NULL : template;
}

EXPORT char *mkdtemp(char *template) {
    return is_outside(AT_FDCWD, template) ? NEXT(mkdtemp)(template) : mkdtemp_managed(template);
}

/* A special file stays on its node, but its name must not be a published one. */
NOINLINE static int prepare_managed_node(int dirfd, const char *path) {
    struct answer answer;
    bool taken;
    int error = prepare_name(&answer, dirfd, path, &taken);
    return error ? error : taken ? EEXIST : 0;
}

static int prepare_node(int dirfd, const char *path) {
    return result_of(is_outside(dirfd, path) ? 0 : prepare_managed_node(dirfd, path));
}

EXPORT int mkfifo(const char *path, mode_t mode) {
    return prepare_node(AT_FDCWD, path) ? -1 : NEXT(mkfifo)(path, mode);
}

EXPORT int mkfifoat(int dirfd, const char *path, mode_t mode) {
    return prepare_node(dirfd, path) ? -1 : NEXT(mkfifoat)(dirfd, path, mode);
}

/* Readies a name that the program's own call is about to make. */
static int reserve_name(struct answer *name, int dirfd, const char *path) {
    bool declined;
    name->managed = false;
    if (!is_readable(path)) return 0;
    return change_name(name, (struct dyad_call){.op = DYAD_OP_RESERVE}, dirfd, path, &declined);
}

/* For after that call has failed. It keeps errno. */
static int give_up_name(const struct answer *name) {
    if (name->managed && name->outcome & DYAD_OUTCOME_TRACK) tell(DYAD_OP_RELEASE, DYAD_FLAG_FAILED, name->path);
    return -1;
}

NOINLINE static int symlink_managed(const char *target, int dirfd, const char *path) {
    struct answer name;
    int error = reserve_name(&name, dirfd, path);
    if (error) return fail(error);
    return NEXT(symlinkat)(target, dirfd, path) ? give_up_name(&name) : report_change(&name);
}

/* Has the service rename or link, and sets *declined if that is left to the program. */
NOINLINE static int move_name(struct dyad_call call, int from_dirfd, const char *from, bool follow,
                              int to_dirfd, const char *to, bool *declined) {
    char source[DYAD_PATH_MAX], target[DYAD_PATH_MAX];
    *declined = is_outside(from_dirfd, from) || is_outside(to_dirfd, to);
    if (*declined) return 0;
    int error = dyad_stub_move_name(&stub, &call, from_dirfd, from, follow, to_dirfd, to, source, target);
    *declined = !error && call.outcome & DYAD_OUTCOME_DECLINED;
    forget_directories();
    end_windows();
    return error;
}

EXPORT int symlink(const char *target, const char *path) {
    return is_outside(AT_FDCWD, path) ? NEXT(symlink)(target, path)
                                      : symlink_managed(target, AT_FDCWD, path);
}

EXPORT int symlinkat(const char *target, int dirfd, const char *path) {
    return is_outside(dirfd, path) ? NEXT(symlinkat)(target, dirfd, path)
                                   : symlink_managed(target, dirfd, path);
}

NOINLINE static int link_here(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags) {
    struct answer name;
    int error = bring(from_dirfd, from, flags & AT_SYMLINK_FOLLOW, DYAD_FLAG_NO_WAIT);
    if (!error) error = reserve_name(&name, to_dirfd, to);
    if (error) return fail(error);
    if (NEXT(linkat)(from_dirfd, from, to_dirfd, to, flags)) return give_up_name(&name);
    if (name.managed) hold_descriptors_of(name.path);
    return report_change(&name);
}

static int link_managed(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags) {
    bool declined = flags & ~AT_SYMLINK_FOLLOW;
    int error = declined ? 0
                         : move_name((struct dyad_call){.op = DYAD_OP_LINK}, from_dirfd, from, flags, to_dirfd, to, &declined);
    return declined ? link_here(from_dirfd, from, to_dirfd, to, flags) : result_of(error);
}

EXPORT int link(const char *from, const char *to) {
    return is_outside(AT_FDCWD, from) && is_outside(AT_FDCWD, to)
               ? NEXT(link)(from, to)
               : link_managed(AT_FDCWD, from, AT_FDCWD, to, 0);
}

EXPORT int linkat(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags) {
    return is_outside(from_dirfd, from) && is_outside(to_dirfd, to)
               ? NEXT(linkat)(from_dirfd, from, to_dirfd, to, flags)
               : link_managed(from_dirfd, from, to_dirfd, to, flags);
}

/* Brings here all that a rename is about to move. */
static int prepare_source(struct answer *answer, int dirfd, const char *path) {
    int error = ask(answer, DYAD_OP_FETCH, DYAD_FLAG_TREE | DYAD_FLAG_NO_WAIT, dirfd, path, false);
    return error == ENOENT ? 0 : error;
}

static int prepare_target(struct answer *target, int dirfd, const char *path, unsigned flags,
                          const struct answer *source) {
    if (flags & RENAME_EXCHANGE) return prepare_source(target, dirfd, path);
    bool taken;
    struct stat status;
    int error = prepare_name(target, dirfd, path, &taken);
    if (error || SYS(newfstatat, AT_FDCWD, source->path, &status, AT_SYMLINK_NOFOLLOW)) return error;
    if (flags & RENAME_NOREPLACE) return reserve_name(target, dirfd, path);
    if (taken) return S_ISDIR(status.st_mode) ? ENOTDIR : 0;
    /* The kernel replaces only an empty directory, and must see that it is not. */
    return S_ISDIR(status.st_mode) && target->managed ? prepare_source(target, dirfd, path) : 0;
}

/* Whether a rename puts a file on a published name. The process must then register
 * as its writer, or the service would set the new file aside as untracked. */
static bool replaces_file(const struct answer *source, const struct answer *target) {
    struct stat status;
    return target->managed && (target->outcome & (DYAD_OUTCOME_PUBLISHED | DYAD_OUTCOME_PLACEHOLDER)) &&
           strcmp(source->path, target->path) != 0 &&
           !SYS(newfstatat, AT_FDCWD, source->path, &status, AT_SYMLINK_NOFOLLOW) && !S_ISDIR(status.st_mode);
}

NOINLINE static int rename_here(int from_dirfd, const char *from, int to_dirfd, const char *to,
                                unsigned flags) {
    struct answer source, target;
    int error = prepare_source(&source, from_dirfd, from);
    if (!error) error = prepare_target(&target, to_dirfd, to, flags, &source);
    bool held = !error && !(flags & RENAME_EXCHANGE) && replaces_file(&source, &target);
    if (held) error = tell(DYAD_OP_HOLD, DYAD_FLAG_WRITE | DYAD_FLAG_TRUNCATE, target.path);
    if (error) return fail(error);
    if (flags ? NEXT(renameat2)(from_dirfd, from, to_dirfd, to, flags)
              : NEXT(renameat)(from_dirfd, from, to_dirfd, to)) {
        error = errno;
        if (held) release_unopened(target.path);
        else give_up_name(&target);
        return fail(error);
    }
    forget_directories();
    if (!source.managed && !target.managed) return 0;

    if (dyad_stub_roles(&stub, source.path) != dyad_stub_roles(&stub, target.path))
        hold_unseen_descriptors();
    struct dyad_call call = {
        .op = DYAD_OP_RENAME,
        .flags = flags & RENAME_EXCHANGE ? DYAD_FLAG_EXCHANGE : 0,
        .path = source.path,
        .rest = target.path,
        .rest_length = strlen(target.path),
    };
    return result_of(dyad_stub_call(&stub, &call));
}

static int rename_managed(int from_dirfd, const char *from, int to_dirfd, const char *to, unsigned flags) {
    struct dyad_call call = {
        .op = DYAD_OP_MOVE,
        .flags = flags == RENAME_EXCHANGE ? DYAD_FLAG_EXCHANGE : flags == RENAME_NOREPLACE ? DYAD_FLAG_EXCLUSIVE : 0,
    };
    bool declined = flags && !call.flags;
    int error = declined ? 0 : move_name(call, from_dirfd, from, false, to_dirfd, to, &declined);
    return declined ? rename_here(from_dirfd, from, to_dirfd, to, flags) : result_of(error);
}

EXPORT int rename(const char *from, const char *to) {
    return is_outside(AT_FDCWD, from) && is_outside(AT_FDCWD, to)
               ? NEXT(rename)(from, to)
               : rename_managed(AT_FDCWD, from, AT_FDCWD, to, 0);
}

EXPORT int renameat(int from_dirfd, const char *from, int to_dirfd, const char *to) {
    return is_outside(from_dirfd, from) && is_outside(to_dirfd, to)
               ? NEXT(renameat)(from_dirfd, from, to_dirfd, to)
               : rename_managed(from_dirfd, from, to_dirfd, to, 0);
}

EXPORT int renameat2(int from_dirfd, const char *from, int to_dirfd, const char *to, unsigned flags) {
    return is_outside(from_dirfd, from) && is_outside(to_dirfd, to)
               ? NEXT(renameat2)(from_dirfd, from, to_dirfd, to, flags)
               : rename_managed(from_dirfd, from, to_dirfd, to, flags);
}

/* Asking first also keeps the file when there is no service to withdraw it. */
NOINLINE static int unlink_managed(int dirfd, const char *path, int flags) {
    struct answer name;
    struct dyad_call call = {.op = DYAD_OP_UNLINK, .flags = flags & AT_REMOVEDIR ? DYAD_FLAG_TREE : 0};
    bool declined;
    if (flags & ~AT_REMOVEDIR) return fail(EINVAL);
    int saved = errno, error = change_name(&name, call, dirfd, path, &declined);
    if (!declined) return result_of(error);
    int result = NEXT(unlinkat)(dirfd, path, flags);
    if (!name.managed || (result && (flags || errno != ENOENT))) return result;
    errno = saved;
    return result_of(tell(DYAD_OP_REMOVE, call.flags | (result ? DYAD_FLAG_FAILED : 0), name.path));
}

EXPORT int unlink(const char *path) {
    return is_outside(AT_FDCWD, path) ? NEXT(unlink)(path) : unlink_managed(AT_FDCWD, path, 0);
}

EXPORT int unlinkat(int dirfd, const char *path, int flags) {
    return is_outside(dirfd, path) ? NEXT(unlinkat)(dirfd, path, flags)
                                   : unlink_managed(dirfd, path, flags);
}

EXPORT int rmdir(const char *path) {
    return is_outside(AT_FDCWD, path) ? NEXT(rmdir)(path)
                                      : unlink_managed(AT_FDCWD, path, AT_REMOVEDIR);
}

EXPORT int remove(const char *path) {
    if (is_outside(AT_FDCWD, path)) return NEXT(remove)(path);
    int result = unlink_managed(AT_FDCWD, path, 0);
    return result && errno == EISDIR ? unlink_managed(AT_FDCWD, path, AT_REMOVEDIR) : result;
}
