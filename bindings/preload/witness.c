/* Lets the service learn how a program ended that cannot tell it.
 *
 * In `STATIC > file` a shell opens the file and then runs a program that does
 * not load this library. The file is published only if that exits 0. Before
 * Linux 6.15 the kernel tells only a process's parent, so there the process
 * becomes `dyad witness`, which runs the program as its child and reports. */
#include <alloca.h>
#include <signal.h>
#include <sys/utsname.h>

#include "../stub/internal.h"
#include "image.h"
#include "witness.h"
#include "writers.h"

bool kernel_keeps_exit_status(void) {
    struct utsname system = {0};
    SYS(uname, &system);
    const char *dot = strchr(system.release, '.');
    int major = number_in(system.release), minor = dot ? number_in(dot + 1) : 0;
    return major > 6 || (major == 6 && minor >= 15);
}

static bool keeps_library(char *const environment[]) {
    const char *slash = strrchr(stub.library, '/');
    bool preloads = false, has_directory = false;
    for (char *const *entry = environment; entry && *entry; entry++) {
        preloads |= starts_with(*entry, "LD_PRELOAD=") && strstr(*entry, slash ? slash + 1 : stub.library);
        has_directory |= starts_with(*entry, "DYAD_PATH_PRODUCER=") || starts_with(*entry, "DYAD_PATH_CONSUMER=");
    }
    return preloads && has_directory;
}

/* A debugger must find the program that it asked for. */
static bool is_traced(void) {
    char text[512] = {0};
    int fd = (int)SYS(openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    SYS(read, fd, text, sizeof text - 1);
    SYS(close, fd);
    const char *field = strstr(text, "TracerPid:\t");
    return field && number_in(field + strlen("TracerPid:\t"));
}

/* The witness's own runtime replaces these, and the program must inherit them. */
static uint64_t ignored_signals(void) {
    uint64_t ignored = 0;
    for (int number = 1; number <= 64; number++) {
        uintptr_t action[4] = {0};
        SYS(rt_sigaction, number, NULL, action, sizeof ignored);
        if (action[0] == (uintptr_t)SIG_IGN) ignored |= UINT64_C(1) << (number - 1);
    }
    return ignored;
}

bool may_need_witness(void) {
    return is_active() && stub.library && writes_across_exec() && !kernel_keeps_exit_status();
}

NOINLINE void exec_under_witness(const char *path, char *const arguments[], char *const environment[]) {
    if (!arguments || !arguments[0] || SYS(faccessat, AT_FDCWD, path, X_OK) ||
        (keeps_library(environment) && !exits_unseen(path)) || is_traced())
        return;
    char command[DYAD_PATH_MAX], directory[DYAD_PATH_MAX], ignored[24];
    if (!dyad_find_command(&stub, command) || dyad_state_directory(&stub, directory).cut) return;
    struct text number = text_in(ignored, sizeof ignored);
    text_add_number(&number, ignored_signals());

    const char *first[] = {"dyad", "witness", directory, ignored, path};
    size_t count = 1;
    while (arguments[count - 1]) count++;
    char **all = alloca(sizeof first + count * sizeof *all);
    memcpy(mempcpy(all, first, sizeof first), arguments, count * sizeof *all);
    SYS(execve, command, all, environment);
}
