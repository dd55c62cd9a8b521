#include "child.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LIFELINE_FD = 3, EXIT_PATIENCE_MS = 5000, EXIT_POLL_MS = 2 };

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The command lies in the same tree as this module, wherever that was moved. */
static int find_command(char *path, size_t size) {
    static const char anchor;
    Dl_info module;
    char resolved[PATH_MAX];
    if (!dladdr(&anchor, &module)) return ENOENT;
    if (!realpath(module.dli_fname, resolved)) return errno;
    int length = snprintf(path, size, "%s/bin/dyad", dirname(dirname(resolved)));
    return (size_t)length < size ? 0 : ENAMETOOLONG;
}

static int spawn(pid_t *pid, char **arguments, char **environment, int lifeline) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    /* Module threads block every signal, and a terminal's Ctrl-C is for the broker. */
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    int error = posix_spawn_file_actions_adddup2(&files, lifeline, LIFELINE_FD);
    if (!error) error = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 34
    if (!error) error = posix_spawn_file_actions_addclosefrom_np(&files, LIFELINE_FD + 1);
#endif
    if (!error) error = posix_spawn(pid, arguments[0], &files, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static int spawn_service(pid_t *pid, char *command, const char *uri, int argc, char **argv, int lifeline) {
    size_t settings = 0;
    while (environ[settings]) settings++;
    char **arguments = calloc((size_t)argc + 4, sizeof *arguments);
    char **environment = calloc(settings + 2, sizeof *environment);
    int error = ENOMEM;
    if (arguments && environment && asprintf(&environment[0], "FLUX_URI=%s", uri) >= 0) {
        for (size_t i = 0, kept = 1; i < settings; i++)
            if (!starts_with(environ[i], "FLUX_URI=") && !starts_with(environ[i], "LD_PRELOAD="))
                environment[kept++] = environ[i];
        arguments[0] = command;
        arguments[1] = "serve";
        arguments[2] = "--lifeline=3";
        for (int i = 0; i < argc; i++) arguments[3 + i] = argv[i];
        error = spawn(pid, arguments, environment, lifeline);
        free(environment[0]);
    }
    free(environment);
    free(arguments);
    return error;
}

bool child_start(struct child *child, const char *uri, int argc, char **argv) {
    *child = (struct child){.lifeline = -1};
    char command[PATH_MAX] = "dyad";
    int ends[2];
    int error = find_command(command, sizeof command);
    if (!error && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) error = errno;
    if (!error) {
        pid_t pid = 0;
        error = spawn_service(&pid, command, uri, argc, argv, ends[1]);
        close(ends[1]);
        if (!error) {
            child->pid = pid;
            child->lifeline = ends[0];
            return true;
        }
        close(ends[0]);
    }
    snprintf(child->error, sizeof child->error, "cannot run %.800s: %s", command, strerror(error));
    errno = error;
    return false;
}

static void take_line(struct child *child) {
    static const char error_prefix[] = "error: ";
    child->line[child->length] = '\0';
    child->length = 0;
    if (strcmp(child->line, "ready") == 0) child->ready = true;
    if (strcmp(child->line, "stop") == 0) child->stopping = true;
    if (starts_with(child->line, error_prefix)) strcpy(child->error, child->line + strlen(error_prefix));
}

bool child_listen(struct child *child, int timeout_ms) {
    struct pollfd lifeline = {.fd = child->lifeline, .events = POLLIN};
    if (poll(&lifeline, 1, timeout_ms) <= 0) return true;
    char text[sizeof child->line];
    ssize_t size = read(child->lifeline, text, sizeof text);
    for (ssize_t i = 0; i < size; i++) {
        if (text[i] == '\n')
            take_line(child);
        else if (child->length + 1 < sizeof child->line)
            child->line[child->length++] = text[i];
    }
    return size > 0 || (size < 0 && errno == EINTR);
}

/* Some brokers reap every child, so ECHILD also means that it has exited. */
static bool await_exit(pid_t pid) {
    for (int waited = 0; waited < EXIT_PATIENCE_MS; waited += EXIT_POLL_MS) {
        if (waitpid(pid, NULL, WNOHANG) != 0) return true;
        poll(NULL, 0, EXIT_POLL_MS);
    }
    return false;
}

bool child_end(struct child *child) {
    if (!child->pid) return true;
    shutdown(child->lifeline, SHUT_WR);
    bool willing = await_exit(child->pid);
    if (!willing) {
        kill(child->pid, SIGKILL);
        await_exit(child->pid);
    }
    close(child->lifeline);
    child->pid = 0;
    return willing;
}
