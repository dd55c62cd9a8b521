/* Finds this node's service and connects to it. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>

#include "internal.h"

static void add_state_base(struct text *text, const struct dyad_stub *stub) {
    const char *base = dyad_stub_setting(stub, "DYAD_STATE_DIR");
    text_add(text, base ? base : "/tmp/dyad-");
    if (!base) text_add_number(text, (uint64_t)SYS(getuid, 0));
}

static uint64_t fnv1a(const char *string) {
    uint64_t hash = 0xcbf29ce484222325u;
    while (*string) hash = (hash ^ (unsigned char)*string++) * 0x100000001b3u;
    return hash;
}

__attribute__((noinline)) static uint64_t hash_group(const struct dyad_stub *stub,
                                                     char scratch[DYAD_PATH_MAX]) {
    char real[DYAD_PATH_MAX];
    const char *group = dyad_stub_setting(stub, "DYAD_GROUP");
    if (!group) {
        struct text text = text_in(scratch, DYAD_PATH_MAX);
        add_state_base(&text, stub);
        size_t base_length = text.length;
        text_add(&text, stub->job[0] ? "/job-" : "/job");
        text_add(&text, stub->job);
        if (SYS(faccessat, AT_FDCWD, scratch, F_OK)) {
            text.length = base_length;
            text_add(&text, "/group");
        }
        group = scratch;
    }
    return fnv1a(dyad_stub_resolve(AT_FDCWD, group, true, real) ? group : real);
}

struct text dyad_state_directory(const struct dyad_stub *stub, char path[DYAD_PATH_MAX]) {
    if (starts_with(stub->flux_uri, "local://")) {
        struct text text = text_in(path, DYAD_PATH_MAX);
        text_add(&text, stub->flux_uri + strlen("local://"));
        text_add(&text, ".dyad");
        return text;
    }
    uint64_t hash = hash_group(stub, path);
    struct text text = text_in(path, DYAD_PATH_MAX);
    add_state_base(&text, stub);
    text_add(&text, "/");
    for (int shift = 60; shift >= 0; shift -= 4)
        text_add_bytes(&text, &"0123456789abcdef"[hash >> shift & 15], 1);
    text_add(&text, "-");

    struct utsname system = {0};
    const char *node = dyad_stub_setting(stub, "DYAD_NODE");
    if (!node) SYS(uname, &system);
    text_add(&text, node ? node : system.nodename);
    return text;
}

static int connect_in(const char *directory, int flags) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct text path = text_in(address.sun_path, sizeof address.sun_path);
    text_add(&path, directory);
    text_add(&path, "/socket");
    if (path.cut) return -ENAMETOOLONG;

    int fd = (int)SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0) return fd;
    long result;
    while ((result = SYS(connect, fd, &address, sizeof address)) == -EINTR) {}

    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (!result) result = SYS(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (!result && peer.uid != (uid_t)SYS(geteuid, 0)) result = -EACCES;
    if (!result) return fd;
    SYS(close, fd);
    return (int)result;
}

int dyad_connect(const struct dyad_stub *stub) {
    char directory[DYAD_PATH_MAX], link[DYAD_FD_LINK_MAX];
    if (dyad_state_directory(stub, directory).cut) return -ENAMETOOLONG;
    int flags = stub->timeout_ms ? SOCK_NONBLOCK : 0;
    int fd = connect_in(directory, flags);
    if (fd != -ENAMETOOLONG) return fd;

    int dirfd = (int)SYS(openat, AT_FDCWD, directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dirfd < 0) return dirfd;
    fd = connect_in(dyad_fd_link(dirfd, link), flags);
    SYS(close, dirfd);
    return fd;
}
