/* Starts this rank's service inside Flux, unseen by the program: it gets no
 * SIGCHLD, and its waits find no child that it did not make. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "internal.h"

enum { LAUNCH_STACK = 64 << 10, LAUNCH_VARIABLES = 8192 };

struct launch {
    _Alignas(16) char stacks[2][LAUNCH_STACK];
    char command[DYAD_PATH_MAX], uri[DYAD_PATH_MAX + 16];
    const char *environment[LAUNCH_VARIABLES];
    int output, status;
    int64_t timeout_ms;
    bool timed_out;
};

/* dladdr takes the loader's lock, which a call may not. */
void dyad_autostart_prepare(struct dyad_stub *stub) {
    static const char anchor;
    Dl_info library;
    stub->library = dladdr(&anchor, &library) ? library.dli_fname : NULL;
}

bool dyad_find_command(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]) {
    return stub->library && !dyad_stub_resolve(AT_FDCWD, stub->library, true, path) &&
           !dyad_path_join(path, "../../bin/dyad");
}

/* The service outlives this program, so it gets the settings but not the task. */
static void fill_environment(struct launch *launch, const struct dyad_stub *stub) {
    struct text uri = text_in(launch->uri, sizeof launch->uri);
    text_add(&uri, "FLUX_URI=");
    text_add(&uri, stub->flux_uri);

    const char **next = launch->environment, **last = next + LAUNCH_VARIABLES - 1;
    *next++ = launch->uri;
    const char *end = stub->settings + stub->settings_length;
    for (const char *entry = stub->settings; entry < end && next < last; entry += strlen(entry) + 1)
        if (!starts_with(entry, "DYAD_TASK")) *next++ = entry;
    for (char **entry = environ; entry && *entry && next < last; entry++)
        if (!starts_with(*entry, "DYAD_") && !starts_with(*entry, "LD_PRELOAD=") &&
            !starts_with(*entry, "FLUX_URI="))
            *next++ = *entry;
}

static int run_command(void *argument) {
    struct launch *launch = argument;
    static const char *const arguments[] = {"dyad", "start", "--on-demand=start", "--mode=auto", NULL};
    int output = (int)SYS(fcntl, launch->output, F_DUPFD, 3);
    SYS(dup3, output, STDOUT_FILENO, 0);
    SYS(dup3, output, STDERR_FILENO, 0);
    SYS(close, STDIN_FILENO);
    SYS(openat, AT_FDCWD, "/dev/null", O_RDONLY);
    if (SYS(close_range, 3, ~0u, 0))
        for (int fd = 3; fd < 65536; fd++) SYS(close, fd);

    uint64_t none = 0;
    SYS(rt_sigprocmask, SIG_SETMASK, &none, NULL, KERNEL_SIGSET);
    SYS(execve, launch->command, arguments, launch->environment);
    dyad_stub_print("cannot run ", launch->command, NULL);
    return 127;
}

/* Whether the child ends in time. One that does not is left to finish by itself. */
static bool ends_within(int64_t ms) {
    uint64_t child_signal = UINT64_C(1) << (SIGCHLD - 1);
    struct timespec limit = {ms / 1000, ms % 1000 * 1000000};
    long result;
    do result = SYS(rt_sigtimedwait, &child_signal, NULL, &limit, KERNEL_SIGSET);
    while (result == -EINTR);
    return result != -EAGAIN;
}

/* A child that runs exec always sends SIGCHLD when it ends. So the command is
 * the child of this intermediate process, which never runs exec. */
static int supervise_command(void *argument) {
    struct launch *launch = argument;
    uint64_t default_action[4] = {0}, child_action[4] = {0, SA_NOCLDSTOP};
    for (int number = 1; number <= 64; number++)
        SYS(rt_sigaction, number, number == SIGCHLD ? child_action : default_action, NULL,
            KERNEL_SIGSET);
    int pid = clone(run_command, launch->stacks[1] + LAUNCH_STACK,
                    CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
    launch->timed_out = pid > 0 && launch->timeout_ms && !ends_within(launch->timeout_ms);
    if (pid > 0 && !launch->timed_out) SYS(wait4, pid, &launch->status, 0, NULL);
    return 0;
}

static void launch_and_wait(struct launch *launch) {
    int saved = errno;
    uint64_t all = ~UINT64_C(0), before;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, &before, KERNEL_SIGSET);
    int pid = clone(supervise_command, launch->stacks[0] + LAUNCH_STACK, CLONE_VM | CLONE_VFORK,
                    launch);
    if (pid > 0) SYS(wait4, pid, NULL, __WCLONE, NULL);
    SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, KERNEL_SIGSET);
    errno = saved;
}

static void read_complaint(int fd, struct text *complaint) {
    char said[512] = {0};
    SYS(pread64, fd, said, sizeof said - 1, 0);
    const char *line = starts_with(said, "dyad: ") ? said + strlen("dyad: ") : said;
    text_add_bytes(complaint, line, strcspn(line, "\n"));
}

int dyad_autostart(const struct dyad_stub *stub, struct text *complaint) {
    long memory = SYS(mmap, NULL, sizeof(struct launch), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory < 0) return ECONNREFUSED;
    struct launch *launch = (struct launch *)memory;
    launch->status = -1;
    launch->timeout_ms = stub->timeout_ms;
    launch->output = (int)SYS(memfd_create, "dyad start", MFD_CLOEXEC);
    if (launch->output >= 0 && dyad_find_command(stub, launch->command)) {
        fill_environment(launch, stub);
        launch_and_wait(launch);
        read_complaint(launch->output, complaint);
    }
    int error = launch->timed_out ? ETIMEDOUT : launch->status ? ECONNREFUSED : 0;
    SYS(close, launch->output);
    SYS(munmap, launch, sizeof *launch);
    return error;
}
