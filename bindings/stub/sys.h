/* System calls that bypass libc: no preload library sees them, they leave errno
 * alone, and they return a negative errno value on failure. */
#ifndef DYAD_STUB_SYS_H
#define DYAD_STUB_SYS_H

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(__LP64__)
#error "libc's struct stat must be the kernel's, as it is on 64-bit systems"
#endif

#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif

enum { KERNEL_SIGSET = 8 /* the size of a set of signals */ };

static inline long dyad_syscall(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
#define DYAD_OWN_SYSCALL 1
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    int saved = errno;
    long result = syscall(number, a, b, c, d, e, f);
    if (result == -1) result = -errno;
    errno = saved;
    return result;
#endif
}

#define DYAD_SYS_PADDED(number, a, b, c, d, e, f, ...) \
    dyad_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) DYAD_SYS_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline int sys_getpid(void) { return (int)SYS(getpid, 0); }

/* openat that gives ELOOP rather than follow any link. Before Linux 5.6 it
 * gives ENOSYS, and under some seccomp filters EPERM. */
static inline int sys_open_linkless(int dirfd, const char *path, int flags, mode_t mode) {
    enum { NO_SYMLINKS = 4 };
    uint64_t how[3] = {(unsigned)flags, mode, NO_SYMLINKS};
    return (int)SYS(openat2, dirfd, path, how, sizeof how);
}

#endif
