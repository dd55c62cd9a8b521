/* endings WAY FILE: writes a file, and lets go of it in an awkward way. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *path;
static FILE *late;

/* The pause gives a file that was published too early the time to be read. */
static int say(int fd, const char *text) {
    if (write(fd, text, strlen(text)) < 0) err(1, "%s", text);
    usleep(10000);
    return fd;
}

static int begin(const char *name, int flags) {
    return say(open(name, O_RDWR | O_CREAT | O_TRUNC | flags, 0644), "first ");
}

static void check(long result) {
    if (result < 0) err(1, "%s", path);
}

static void outlive(int original, int duplicate) {
    check(close(original));
    usleep(10000);
    check(close(say(duplicate, "second")));
}

__attribute__((destructor)) static void write_late(void) {
    if (late) fputs("from a destructor", late);
}

/* Whatever number DYAD's socket had is now another socket, which must stay silent. */
static void replace_every_descriptor(void) {
    int ends[2];
    check(close(begin(path, 0)));
    for (int fd = 3; fd < 1024; fd++) close(fd);
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    for (int fd = ends[1] + 1; fd < 950; fd++) check(dup2(ends[0], fd));
    check(close(say(open(path, O_WRONLY | O_APPEND), "second")));
    if (read(ends[1], &(char){0}, 1) > 0) errx(1, "a request went to the program's socket");
    for (int fd = ends[1] + 1; fd < 950; fd++) check(fcntl(fd, F_GETFD));
}

static void rename_while_open(const char *first_name) {
    int fd = begin(first_name, 0);
    check(rename(first_name, path));
    usleep(10000);
    check(close(say(fd, "second")));
}

static void link_nameless_file(void) {
    char link[64];
    int fd = say(open(".", O_TMPFILE | O_WRONLY, 0644), "first ");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    check(linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW));
    usleep(10000);
    check(close(say(fd, "second")));
}

static void leave_to_child(int fd) {
    pid_t child = fork();
    if (!child) {
        usleep(20000);
        say(fd, "second");
        _exit(0);
    }
    check(close(fd));
    waitpid(child, NULL, 0);
}

static void leave_mapped(int fd) {
    char *bytes = mmap(NULL, 6, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    check(close(fd));
    usleep(10000);
    memcpy(bytes, "mapped", 6);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *way = argv[1];
    int fd;
    path = argv[2];
    if (!strcmp(way, "dup")) fd = begin(path, 0), outlive(fd, dup(fd));
    else if (!strcmp(way, "dup3")) fd = begin(path, 0), outlive(fd, dup3(fd, 70, O_CLOEXEC));
    else if (!strcmp(way, "fcntl")) fd = begin(path, 0), outlive(fd, fcntl(fd, F_DUPFD, 30));
    else if (!strcmp(way, "twice")) fd = begin(path, 0), outlive(fd, open(path, O_WRONLY | O_APPEND));
    else if (!strcmp(way, "dup2-over")) check(dup2(STDERR_FILENO, begin(path, 0)));
    else if (!strcmp(way, "close-range")) begin(path, 0), check(syscall(436, 3, ~0u, 0));
    else if (!strcmp(way, "exit")) fputs("buffered", fopen(path, "w")), exit(0);
    else if (!strcmp(way, "return")) fputs("buffered", fopen(path, "w"));
    else if (!strcmp(way, "_exit")) begin(path, 0), _exit(0);
    else if (!strcmp(way, "quick-exit")) begin(path, 0), quick_exit(0);
    else if (!strcmp(way, "destructor")) late = fopen(path, "w");
    else if (!strcmp(way, "fork")) leave_to_child(begin(path, 0));
    else if (!strcmp(way, "mapped")) leave_mapped(begin(path, 0));
    else if (!strcmp(way, "exec")) dup2(begin(path, 0), STDOUT_FILENO), execlp("echo", "echo", "second", NULL);
    else if (!strcmp(way, "exec-closes")) begin(path, O_CLOEXEC), execlp("true", "true", NULL);
    else if (!strcmp(way, "replace-all")) replace_every_descriptor();
    else if (!strcmp(way, "rename")) rename_while_open(argv[3]);
    else if (!strcmp(way, "tmpfile")) link_nameless_file();
    else return 2;
    return 0;
}
