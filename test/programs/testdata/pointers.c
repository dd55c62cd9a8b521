/* Prints what each call makes of paths that cannot be read, and of some that just can. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#define SHOW(call) (errno = 0, (void)!(call), printf("%s: %s: %s\n", kind, #call, strerror(errno)))

static void try_all(const char *kind, const char *p) {
    union {
        struct stat stat;
        struct statx statx;
        struct statfs statfs;
        struct statvfs statvfs;
        char bytes[99];
        pid_t pid;
    } out;
    char *arguments[] = {"program", NULL};
    SHOW(open(p, O_RDONLY));
    SHOW(openat(AT_FDCWD, p, O_WRONLY | O_CREAT, 0644));
    SHOW(creat(p, 0644));
    SHOW(fopen(p, "r"));
    SHOW(fopen(p, "a"));
    SHOW(freopen(p, "r", fopen("/dev/null", "r")));
    SHOW(stat(p, &out.stat));
    SHOW(lstat(p, &out.stat));
    SHOW(fstatat(AT_FDCWD, p, &out.stat, 0));
    SHOW(statx(AT_FDCWD, p, 0, STATX_SIZE, &out.statx));
    SHOW(syscall(SYS_statx, AT_FDCWD, p, 0, STATX_SIZE, &out.statx));
    SHOW(statfs(p, &out.statfs));
    SHOW(statvfs(p, &out.statvfs));
    SHOW(access(p, R_OK));
    SHOW(faccessat(AT_FDCWD, p, R_OK, 0));
    SHOW(euidaccess(p, R_OK));
    SHOW(readlink(p, out.bytes, sizeof out.bytes));
    SHOW(readlinkat(AT_FDCWD, p, out.bytes, sizeof out.bytes));
    SHOW(chdir(p));
    SHOW(getxattr(p, "user.a", NULL, 0));
    SHOW(lgetxattr(p, "user.a", NULL, 0));
    SHOW(listxattr(p, NULL, 0));
    SHOW(llistxattr(p, NULL, 0));
    SHOW(setxattr(p, "user.a", "", 0, 0));
    SHOW(lsetxattr(p, "user.a", "", 0, 0));
    SHOW(removexattr(p, "user.a"));
    SHOW(lremovexattr(p, "user.a"));
    SHOW(chmod(p, 0644));
    SHOW(fchmodat(AT_FDCWD, p, 0644, 0));
    SHOW(chown(p, -1, -1));
    SHOW(lchown(p, -1, -1));
    SHOW(fchownat(AT_FDCWD, p, -1, -1, 0));
    SHOW(utime(p, NULL));
    SHOW(utimes(p, NULL));
    SHOW(lutimes(p, NULL));
    SHOW(futimesat(AT_FDCWD, p, NULL));
    SHOW(utimensat(AT_FDCWD, p, NULL, 0));
    SHOW(truncate(p, 0));
    SHOW(mkdir(p, 0755));
    SHOW(mkdirat(AT_FDCWD, p, 0755));
    SHOW(mkfifo(p, 0644));
    SHOW(mkfifoat(AT_FDCWD, p, 0644));
    SHOW(symlink("file", p));
    SHOW(symlink(p, "new"));
    SHOW(symlinkat(p, AT_FDCWD, "new"));
    SHOW(link("file", p));
    SHOW(link(p, "new"));
    SHOW(linkat(AT_FDCWD, p, AT_FDCWD, "new", 0));
    SHOW(rename("file", p));
    SHOW(rename(p, "file"));
    SHOW(renameat(AT_FDCWD, "file", AT_FDCWD, p));
    SHOW(renameat2(AT_FDCWD, p, AT_FDCWD, "file", RENAME_EXCHANGE));
    SHOW(renameat2(AT_FDCWD, "file", AT_FDCWD, p, RENAME_NOREPLACE));
    SHOW(unlink(p));
    SHOW(unlinkat(AT_FDCWD, p, 0));
    SHOW(rmdir(p));
    SHOW(remove(p));
    SHOW(execve(p, arguments, environ));
    SHOW(execl(p, "program", NULL));
    SHOW(errno = posix_spawn(&out.pid, p, NULL, NULL, arguments, environ));
}

/* Puts bytes right before a page that `spoil` takes away. */
static const char *before_hole(char *pages, const char *bytes, size_t size, int (*spoil)(void *, size_t)) {
    size_t page = (size_t)getpagesize();
    if (!pages) pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (spoil(pages + page, page)) exit(2);
    return memcpy(pages + page - size, bytes, size);
}

static int forbid(void *address, size_t size) { return mprotect(address, size, PROT_NONE); }

static void *try_kinds(void *unused) {
    const char *kind = "whole";
    SHOW(close(open(before_hole(NULL, "file", 5, forbid), O_RDONLY)));
    SHOW(access(before_hole(NULL, "file", 5, forbid), R_OK));
    try_all("low", (char *)1);
    try_all("high", (char *)-1);
    try_all("kernel", (char *)-(1L << 20));
    try_all("above the heap", (char *)sbrk(0) + (64 << 20));
    try_all("forbidden", before_hole(NULL, "", 0, forbid));
    try_all("unended", before_hole(NULL, "file", 4, munmap));
    return unused;
}

int main(void) {
    pthread_t thread;
    FILE *file = fopen("file", "w");
    if (!file || fputs("text", file) < 0 || fclose(file)) return 2;
    try_kinds(NULL);
    pthread_create(&thread, NULL, try_kinds, NULL);
    pthread_join(thread, NULL);
    size_t page = (size_t)getpagesize();
    try_all("a guard in the heap", before_hole(aligned_alloc(page, 2 * page), "file", 4, forbid));
    return 0;
}
