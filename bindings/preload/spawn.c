/* posix_spawn, whose child opens files and runs its program inside libc. */
#include <spawn.h>

#include "versions.h"
#include "writers.h"

/* glibc keeps its list of file actions private, but has not changed its layout. */
struct action {
    enum { ACTION_CLOSE, ACTION_DUP2, ACTION_OPEN, ACTION_CHDIR, ACTION_FCHDIR } kind;
    union {
        struct {
            int fd;
            const char *path;
            int flags;
            mode_t mode;
        } open;
        const char *chdir;
        int fchdir;
    };
};

struct spawning {
    pid_t *pid;
    const char *path;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    char *const *arguments, *const *environment;
    bool search;
    __typeof__(&posix_spawn) next;
};

static int spawn_next(const struct spawning *s) {
    return s->next(s->pid, s->path, s->actions, s->attributes, s->arguments, s->environment);
}

static int spawn_from(const struct spawning *s, int index, int dirfd);

/* We are the writer until the child exists; it then holds what it inherited. */
NOINLINE static int spawn_opening(const struct spawning *s, int index, int dirfd,
                                  const struct action *action) {
    struct answer answer;
    int error = ask_to_open(&answer, dirfd, action->open.path, action->open.flags, false);
    if (error) return error;
    error = spawn_from(s, index + 1, dirfd);
    if (!(answer.outcome & DYAD_OUTCOME_TRACK)) return error;
    dyad_open_ends(answer.stamp);
    release_if_last(id_of_path(answer.path), error ? DYAD_FLAG_FAILED : 0, answer.path);
    return error;
}

/* Prepares for the actions from `index` on, as seen from dirfd, and spawns. */
static int spawn_from(const struct spawning *s, int index, int dirfd) {
    for (; s->actions && index < s->actions->__used; index++) {
        const struct action *action = (const struct action *)s->actions->__actions + index;
        if (action->kind == ACTION_OPEN && !is_outside(dirfd, action->open.path))
            return spawn_opening(s, index, dirfd, action);
        if (action->kind == ACTION_FCHDIR) dirfd = action->fchdir;
        if (action->kind != ACTION_CHDIR) continue;
        dirfd = open_at(dirfd, action->chdir, O_PATH | O_DIRECTORY | O_CLOEXEC, 0);
        if (dirfd < 0) return spawn_next(s);
        int error = spawn_from(s, index + 1, dirfd);
        close_descriptor(dirfd);
        return error;
    }
    int error = bring_program(dirfd, s->path, s->search);
    return error ? error : spawn_next(s);
}

static int spawn(struct spawning spawning) {
    return is_active() ? spawn_from(&spawning, 0, AT_FDCWD) : spawn_next(&spawning);
}

#define DEFINE_SPAWN(name, search, next) \
    EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
                    const posix_spawnattr_t *attributes, char *const arguments[], \
                    char *const environment[]) { \
        return spawn((struct spawning){pid, path, actions, attributes, arguments, environment, \
                                       search, next}); \
    }

DEFINE_SPAWN(posix_spawn_old, false, NEXT_OLD(posix_spawn))
DEFINE_SPAWN(posix_spawn_new, false, NEXT_NEW(posix_spawn))
EXPORT_VERSIONS(posix_spawn);
DEFINE_SPAWN(posix_spawnp_old, true, NEXT_OLD(posix_spawnp))
DEFINE_SPAWN(posix_spawnp_new, true, NEXT_NEW(posix_spawnp))
EXPORT_VERSIONS(posix_spawnp);
