/* Resolves random paths through random trees of links, and compares with the kernel. */
#include <ftw.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "../preload.h"
#include "check.h"

enum { TREES = 40, NODES = 60, PATHS = 1500 };

struct dyad_stub stub;
_Atomic enum stage stage = STAGE_ACTIVE;
bool start(void) { return true; }
bool owns_writers(void) { return true; }

static char top[PATH_MAX], longest_name[NAME_MAX + 1], too_long_name[NAME_MAX + 2];
static unsigned found, missing, refused, managed, passed_quickly;

/* Deep enough that ".." never leaves the test's own directory. */
#define ROOT "/1/2/3/4/5/6/7/8"

static void random_path(char *path, size_t size) {
    const char *names[] = {"a", "a", "a", "m", "m", "m", "m.b", "b", "b", ".", "..", "", ".x",
                           "a b", "\xff", "x (deleted)", "..."};
    struct text text = text_in(path, size);
    if (!below(4)) {
        text_add(&text, top);
        text_add(&text, ROOT "/");
    }
    for (size_t left = 1 + below(4); left--;) {
        text_add(&text, !below(100) ? longest_name : !below(200) ? too_long_name : PICK(names));
        if (text.length && (left || !below(8))) text_add(&text, "/");
    }
}

static bool is_in_top(const char *path) {
    return starts_with(path, top) && path[strlen(top)] == '/';
}

static void grow_tree(void) {
    char path[PATH_MAX], target[PATH_MAX], resolved[PATH_MAX];
    for (int i = 0; i < NODES; i++) {
        random_path(path, sizeof path);
        random_path(target, sizeof target);
        if (dyad_stub_resolve(AT_FDCWD, path, false, resolved) || !is_in_top(resolved)) continue;
        size_t kind = below(4);
        int result = kind == 0   ? mknod(path, S_IFREG | 0600, 0)
                     : kind == 1 ? symlink(target, path)
                                 : mkdir(path, 0700);
        struct stat status;
        CHECK(result || !lstat(resolved, &status), "%s was not made at %s", path, resolved);
    }
}

static void kernel_path(int fd, char path[PATH_MAX]) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    CHECK(length > 0, "%s", link);
    path[length] = 0;
}

static void compare(int dirfd, const char *path, bool follow) {
    char ours[PATH_MAX], kernels[PATH_MAX];
    struct stat status;
    errno = EDOM;
    int error = dyad_stub_resolve(dirfd, path, follow, ours);
    bool outside = is_outside(dirfd, path);
    CHECK(errno == EDOM, "%s changed errno", path);

    int fd = openat(dirfd, path, O_PATH | (follow ? 0 : O_NOFOLLOW)), kernel_error = errno;
    if (fd < 0 && kernel_error == ENOENT && follow && !error && is_in_top(ours)) {
        /* Where a missing file would be, creating it shows. */
        fd = openat(dirfd, path, O_WRONLY | O_CREAT, 0600);
        if (fd >= 0) {
            kernel_path(fd, kernels);
            CHECK(!unlink(kernels), "%s", kernels);
            missing++;
        }
    } else if (fd >= 0) {
        kernel_path(fd, kernels);
        found++;
    }

    if (fd >= 0) {
        close(fd);
        CHECK(!error && !strcmp(ours, kernels), "%s gave %s (%d) for %s", path, ours, error, kernels);
        bool inside = dyad_stub_roles(&stub, kernels);
        CHECK(!(outside && inside), "%s is %s", path, kernels);
        managed += inside;
        passed_quickly += outside;
    } else if (error) {
        /* Below a missing directory, the kernel has not yet seen the long name. */
        CHECK(error == kernel_error || (error == ENAMETOOLONG && kernel_error == ENOENT),
              "%s gave %d for %d", path, error, kernel_error);
        refused++;
    } else if (kernel_error == ENOTDIR) {
        CHECK(!stat(ours, &status) && !S_ISDIR(status.st_mode), "%s gave %s", path, ours);
    } else {
        CHECK(kernel_error == ENOENT && lstat(ours, &status), "%s gave %s for %d", path, ours,
              kernel_error);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void try_tree(void) {
    char path[PATH_MAX] = "/tmp/dyad-paths-XXXXXX", setting[PATH_MAX + 64];
    CHECK(mkdtemp(path) && realpath(path, top) && !chdir(top), "%m");
    for (const char *rest = ROOT; *rest; rest += 2) {
        char name[] = {rest[1], 0};
        CHECK(!mkdir(name, 0700) && !chdir(name), "%m");
    }
    if (below(4)) mkdir("m", 0700);
    forget_directories();
    grow_tree();
    snprintf(setting, sizeof setting, "DYAD_PATH_CONSUMER= %s" ROOT "/m/\r", top);
    dyad_stub_init(&stub, (const char *[]){setting, NULL}, NULL);

    for (int i = 0; i < PATHS; i++) {
        random_path(path, sizeof path);
        int dirfd = below(2) ? open(path, O_PATH | O_DIRECTORY) : -1;
        for (int again = 0; again < 2; again++) {
            random_path(path, sizeof path);
            compare(dirfd < 0 ? AT_FDCWD : dirfd, path, below(3));
        }
        forget_descriptor(dirfd);
        if (dirfd >= 0) close(dirfd);
    }
    CHECK(!chdir("/") && !nftw(top, remove_entry, 16, FTW_DEPTH | FTW_PHYS), "%m");
}

static void try_trees(bool quickly) {
    for (int i = 0; i < TREES; i++) try_tree();
    CHECK(found > 1000 && missing > 1000 && refused > 1000 && managed > 1000 &&
              (passed_quickly > 1000) == quickly,
          "the paths are too alike: %u %u %u %u %u", found, missing, refused, managed, passed_quickly);
}

/* As on a kernel before 5.6. */
static void lose_openat2(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
          "%m");
}

int main(int argc, char **argv) {
    seed(argc, argv);
    memset(longest_name, 'n', NAME_MAX);
    memset(too_long_name, 'n', NAME_MAX + 1);
    if (!fork()) {
        lose_openat2();
        try_trees(false);
        exit(0);
    }
    try_trees(has_linkless_open());
    int status;
    CHECK(wait(&status) > 0 && !status, "without openat2");
    return 0;
}
