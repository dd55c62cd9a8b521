/* One TCP stream between two timed programs. */
#ifndef DYAD_BENCH_STREAM_H
#define DYAD_BENCH_STREAM_H

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>

#include "timed.h"

static char chunk[256 << 10];

static inline int open_socket(const char *host, const char *port, int (*attach)(int, const struct sockaddr *, socklen_t)) {
    struct addrinfo *address, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    int problem = getaddrinfo(host, port, &wanted, &address);
    if (problem) errx(1, "%s: %s", host, gai_strerror(problem));
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A system's default may pace the stream, which would flatter DYAD. */
    setsockopt(peer, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    if (attach(peer, address->ai_addr, address->ai_addrlen) < 0) err(1, "%s", host);
    freeaddrinfo(address);
    return peer;
}

/* Prints the port, and waits for a client. */
static inline int accept_one(const char *host) {
    int listener = open_socket(host, "0", bind);
    struct sockaddr_in bound = {0};
    if (listen(listener, 1) < 0 || getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) < 0)
        err(1, "listen");
    printf("%d\n", ntohs(bound.sin_port));
    fflush(stdout);
    int peer = accept(listener, NULL, NULL);
    close(listener);
    return peer;
}

static inline void send_bytes(int peer, int fd, off_t offset, int64_t size) {
    for (off_t end = offset + size; offset < end;)
        if (sendfile(peer, fd, &offset, (size_t)(end - offset)) <= 0) err(1, "send");
}

static inline void receive_bytes(int peer, int fd, int64_t size) {
    for (int64_t left = size, got; left > 0; left -= got) {
        got = recv(peer, chunk, left < (int64_t)sizeof chunk ? (size_t)left : sizeof chunk, 0);
        if (got <= 0 || write(fd, chunk, (size_t)got) != got) err(1, "copy");
    }
}

#endif
