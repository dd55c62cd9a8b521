/* Functions that must hand over with a jump, so that libc sees the program as
 * its caller: dlopen searches the caller's RUNPATH, and syscall may clone.
 * build.mk optimises this file whatever CFLAGS says. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>

#include "writers.h"

/* A path that cannot be loaded makes dlerror say so, where a stale copy might load. */
NOINLINE static const char *bring_library(const char *path) {
    bool is_path = path && strchr(path, '/') && !strchr(path, '$');
    int error = is_path ? bring(AT_FDCWD, path, true, DYAD_FLAG_NO_WAIT) : 0;
    return error && error != ENOENT ? "/dev/null/dyad could not fetch the library" : path;
}

EXPORT void *dlopen(const char *path, int flags) { return NEXT(dlopen)(bring_library(path), flags); }

EXPORT void *dlmopen(Lmid_t space, const char *path, int flags) {
    return NEXT(dlmopen)(space, bring_library(path), flags);
}

/* Runtimes that support older C libraries, such as libuv, make some calls this
 * way. Where the stub itself needs syscall, it cannot be replaced. */
#ifdef DYAD_OWN_SYSCALL
int close_range(unsigned first, unsigned last, int flags);
ssize_t getdents64(int fd, void *records, size_t size);

static int close_directly(void *fd) { return (int)from_kernel(SYS(close, *(int *)fd)); }

NOINLINE static int close_uncancelled(int fd) { return close_with(fd, close_directly, &fd); }

long replace_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");

EXPORT long replace_syscall(long number, long a, long b, long c, long d, long e, long f) {
    switch (atomic_load_explicit(&stage, memory_order_relaxed) == STAGE_ACTIVE ? number : -1) {
    case SYS_close:
        return close_uncancelled((int)a);
    case SYS_close_range:
        return close_range((unsigned)a, (unsigned)b, (int)c);
    case SYS_dup3:
        return dup3((int)a, (int)b, (int)c);
    case SYS_exit_group:
        _exit((int)a);
    case SYS_statx:
        return statx((int)a, (const char *)b, (int)c, (unsigned)d, (struct statx *)e);
    case SYS_renameat2:
        return renameat2((int)a, (const char *)b, (int)c, (const char *)d, (unsigned)e);
    case SYS_getdents64:
        return getdents64((int)a, (void *)b, (unsigned)c);
    default:
        if (!has_started_with_program) return from_kernel(dyad_syscall(number, a, b, c, d, e, f));
        return NEXT(syscall)(number, a, b, c, d, e, f);
    }
}
#endif
