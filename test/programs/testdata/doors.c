/* doors write|read DIR: takes each way through libc to a file of its own, so
 * that no way profits from another's fetch. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

int __open_2(const char *, int), __open64_2(const char *, int);
int __openat_2(int, const char *, int), __openat64_2(int, const char *, int);
#ifdef __x86_64__
int old_stat(int, const char *, struct stat *), old_lstat(int, const char *, struct stat *);
__asm__(".symver old_stat, __xstat@GLIBC_2.2.5\n.symver old_lstat, __lxstat@GLIBC_2.2.5");
#endif

#define OK(call) ({ __auto_type result = (call); if ((long)result == -1) err(1, #call); result; })
#define SHOW(call) ({ errno = EDOM; long result = (call); printf("%s = %ld, %m\n", #call, result); })

enum { NEW = O_WRONLY | O_CREAT | O_TRUNC };

static int fill(int fd, const char *text) {
    OK(write(OK(fd), text, strlen(text)));
    return fd;
}

static void put(const char *name) { OK(close(fill(open(name, NEW, 0640), name))); }

static void put_stream(FILE *stream, const char *text) {
    if (!stream || fputs(text, stream) < 0 || fclose(stream)) err(1, "%s", text);
}

static void finish_temporary(int fd, const char *template, const char *name) {
    OK(close(fill(fd, name)));
    OK(rename(template, name));
}

static void spawn(char *const *arguments, int fd, const char *path, int flags) {
    posix_spawn_file_actions_t actions;
    pid_t pid;
    int status;
    fflush(stdout);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, fd, path, flags, 0644);
    if ((errno = posix_spawnp(&pid, arguments[0], &actions, NULL, arguments, environ))) err(1, "%s", path);
    if (waitpid(pid, &status, 0) < 0 || status) errx(1, "%s failed", arguments[0]);
    posix_spawn_file_actions_destroy(&actions);
}

static void write_by_each_open(int dirfd) {
    OK(close(fill(open64("open64", NEW, 0644), "1")));
    OK(close(fill(openat(dirfd, "openat", NEW, 0644), "22")));
    OK(close(fill(openat64(dirfd, "openat64", NEW, 0644), "333")));
    OK(close(fill(creat("creat", 0644), "4444")));
    OK(syscall(SYS_close, fill(creat64("creat64", 0644), "55555")));
    const char *modes[] = {"w", "wb", "w+", "wx", "we", "a", "a+", "ab"};
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) put_stream(fopen(modes[i], modes[i]), modes[i]);
    put("r+");
    put_stream(fopen("r+", "r+"), "R");
    put_stream(fopen64("fopen64", "w"), "fopen64");
    put_stream(fdopen(creat("fdopen", 0644), "w"), "fdopen");
    FILE *stream = fopen("before-freopen", "w");
    fputs("buffered", stream);
    put_stream(freopen("freopen", "w", stream), "freopen");
    char one[] = "tXXXXXX", two[] = "tXXXXXX.c";
    finish_temporary(mkstemp(one), one, "mkstemp");
    finish_temporary(mkostemps(two, 2, O_CLOEXEC), two, "mkostemps");
    spawn((char *[]){"seq", "3", NULL}, STDOUT_FILENO, "spawn", NEW);

    int fd = OK(open("mmap", O_RDWR | O_CREAT, 0644));
    OK(ftruncate(fd, 3 << 16));
    char *bytes = OK(mmap(NULL, 3 << 16, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    OK(close(fd));
    OK(munmap(bytes + (1 << 16), 1 << 16));
    OK(munmap(bytes + (2 << 16), 1 << 16));
    bytes = OK(mremap(bytes, 1 << 16, 2 << 16, MREMAP_MAYMOVE));
    strcpy(bytes, "written last");
    OK(munmap(bytes, 2 << 16));
}

static void write_all(int dirfd) {
    write_by_each_open(dirfd);
    const char *names[] = {"stat", "lstat", "fstatat", "statx", "raw-statx", "xstat", "lxstat", "access",
                           "euidaccess", "faccessat", "realpath", "readlink", "statvfs", "opath", "chmod",
                           "fchmod", "utime", "utimes", "utimensat", "truncate", "left", "right", "linked",
                           "unlink", "remove", "noreplace.part", "exclusive"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) put(names[i]);
    OK(chmod("chmod", 0751));
    OK(fchmod(OK(open("fchmod", O_RDONLY)), 0604));
    OK(utime("utime", &(struct utimbuf){5, 1000}));
    OK(utimes("utimes", (struct timeval[]){{5, 0}, {2000, 7}}));
    OK(utimensat(dirfd, "utimensat", (struct timespec[]){{5, 0}, {3000, 9}}, 0));
    OK(truncate("truncate", 5));
    OK(renameat2(dirfd, "left", dirfd, "right", RENAME_EXCHANGE));
    OK(renameat2(dirfd, "noreplace.part", dirfd, "noreplace", RENAME_NOREPLACE));
    OK(link("linked", "link"));
    OK(symlink("linked", "symlink"));
    OK(unlink("unlink"));
    OK(remove("remove"));
}

static void show(const char *name, int fd) {
    char text[32] = "";
    OK(read(OK(fd), text, sizeof text - 1));
    printf("%s: %s\n", name, text);
    OK(close(fd));
}

static void show_stream(FILE *stream) {
    char text[32];
    if (!stream || !fgets(text, sizeof text, stream) || fclose(stream)) err(1, "a stream");
    puts(text);
}

#define DESCRIBE(call) \
    ({ struct stat s; OK(call); printf("%s: %o %ld %d\n", #call, s.st_mode, (long)s.st_size, s.st_nlink > 0); })

static void describe_all(int dirfd) {
    DESCRIBE(stat("stat", &s));
    DESCRIBE(lstat("lstat", &s));
    DESCRIBE(lstat("symlink", &s));
    DESCRIBE(fstatat(dirfd, "fstatat", &s, 0));
    DESCRIBE(fstat(open("opath", O_PATH), &s));
    DESCRIBE(stat("chmod", &s));
    DESCRIBE(stat("fchmod", &s));
#ifdef __x86_64__
    DESCRIBE(old_stat(1, "xstat", &s));
    DESCRIBE(old_lstat(1, "lxstat", &s));
#endif
    struct statx x;
    SHOW(statx(dirfd, "statx", 0, STATX_BASIC_STATS, &x) ?: (long)x.stx_size);
    SHOW(syscall(SYS_statx, dirfd, "raw-statx", 0, STATX_BASIC_STATS, &x) ?: (long)x.stx_size);
    struct stat s;
    SHOW(stat("utime", &s) ?: s.st_mtime);
    SHOW(stat("utimes", &s) ?: s.st_mtime + s.st_mtim.tv_nsec);
    SHOW(stat("utimensat", &s) ?: s.st_mtime + s.st_mtim.tv_nsec);
    SHOW(stat("stat/", &s));
    SHOW(stat("stat/below", &s));
    SHOW(access("access", R_OK));
    SHOW(access("access", X_OK));
    SHOW(euidaccess("euidaccess", R_OK));
    SHOW(faccessat(dirfd, "faccessat", W_OK, AT_EACCESS));
    SHOW(access("unlink", F_OK));
    SHOW(access("remove", F_OK));
    SHOW(access("noreplace.part", F_OK));
    SHOW(chdir("access"));
    SHOW(mkdir("access", 0755));
    SHOW(rmdir("access"));
    SHOW(symlink("x", "access"));
    SHOW(open("exclusive", O_WRONLY | O_CREAT | O_EXCL, 0644));
    SHOW(open("exclusive", O_RDONLY | O_DIRECTORY));
    SHOW(open("symlink", O_RDONLY | O_NOFOLLOW));
    SHOW(statvfs("statvfs", &(struct statvfs){0}));
    char path[PATH_MAX];
    SHOW(readlink("readlink", path, sizeof path));
    SHOW(readlink("symlink", path, sizeof path));
    puts(realpath("realpath", path) ?: "no realpath");
}

static void read_all(int dirfd) {
    show("open64", open64("open64", O_RDONLY));
    show("openat", __openat_2(dirfd, "openat", O_RDONLY));
    show("openat64", __openat64_2(dirfd, "openat64", O_RDONLY));
    show("creat", __open_2("creat", O_RDONLY));
    show("creat64", __open64_2("creat64", O_RDONLY));
    show_stream(fopen("w", "r"));
    show_stream(fopen("wb", "rb"));
    show_stream(fopen("w+", "r+"));
    show_stream(fopen("wx", "re"));
    show_stream(fopen("we", "rm"));
    show_stream(fopen("a", "a+"));
    show_stream(fopen64("a+", "r"));
    show_stream(freopen("ab", "r", fopen("/dev/null", "r")));
    const char *names[] = {"r+", "fopen64", "fdopen", "before-freopen", "freopen", "mkstemp", "mkostemps",
                           "mmap", "truncate", "left", "right", "noreplace", "link"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) show(names[i], openat(dirfd, names[i], O_RDONLY));
    spawn((char *[]){"cat", NULL}, STDIN_FILENO, "spawn", O_RDONLY);
    describe_all(dirfd);
    show("symlink", open("symlink", O_RDONLY));
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    OK(chdir(argv[2]));
    (strcmp(argv[1], "write") ? read_all : write_all)(OK(open(".", O_DIRECTORY)));
    return 0;
}
