/* The yardstick: files over one TCP stream, with no catalog, checksum or service.
 *
 *   bench-wire serve  HOST DIR            prints its port and serves one client
 *   bench-wire copy   HOST PORT DIR COUNT
 *   bench-wire ranges HOST PORT COUNT SIZE FILE_SIZE */
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "timed.h"

/* A size of zero asks for the whole file. */
struct request {
    int64_t file, offset, size;
};

static char chunk[256 << 10];

static int open_socket(const char *host, const char *port, int (*attach)(int, const struct sockaddr *, socklen_t)) {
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

static int serve(const char *host, const char *dir) {
    int listener = open_socket(host, "0", bind);
    struct sockaddr_in bound = {0};
    if (listen(listener, 1) < 0 || getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) < 0)
        err(1, "listen");
    printf("%d\n", ntohs(bound.sin_port));
    fflush(stdout);
    int peer = accept(listener, NULL, NULL);
    close(listener);

    double start = clock_seconds();
    for (struct request asked; recv(peer, &asked, sizeof asked, MSG_WAITALL) == sizeof asked;) {
        int fd = open_file(dir, asked.file, O_RDONLY);
        struct stat status;
        if (!asked.size && fstat(fd, &status) == 0) asked.size = status.st_size;
        send(peer, &asked.size, sizeof asked.size, asked.size ? MSG_MORE : 0);
        for (off_t at = asked.offset, end = at + asked.size; at < end;)
            if (sendfile(peer, fd, &at, (size_t)(end - at)) <= 0) err(1, "send");
        close(fd);
    }
    return report(start);
}

static int64_t receive_size(int peer) {
    int64_t size;
    if (recv(peer, &size, sizeof size, MSG_WAITALL) != sizeof size) errx(1, "the server has gone");
    return size;
}

static void copy_file(int peer, const char *dir, long file) {
    send(peer, &(struct request){.file = file}, sizeof(struct request), 0);
    int fd = open_file(dir, file, O_WRONLY | O_CREAT | O_TRUNC);
    for (int64_t left = receive_size(peer), got; left > 0; left -= got) {
        got = recv(peer, chunk, left < (int64_t)sizeof chunk ? (size_t)left : sizeof chunk, 0);
        if (got <= 0 || write(fd, chunk, (size_t)got) != got) err(1, "copy %s", file_path(dir, file));
    }
    close(fd);
}

static void read_range(int peer, long offset, long size) {
    send(peer, &(struct request){.offset = offset, .size = size}, sizeof(struct request), 0);
    if (size > (long)sizeof chunk || receive_size(peer) != size || recv(peer, chunk, (size_t)size, MSG_WAITALL) != size)
        errx(1, "cannot read the range at %ld", offset);
    check_pages(chunk, size, 0, offset);
}

int main(int argc, char **argv) {
    if (argc == 4 && strcmp(argv[1], "serve") == 0) return serve(argv[2], argv[3]);
    int copying = argc == 6 && strcmp(argv[1], "copy") == 0;
    if (!copying && (argc != 7 || strcmp(argv[1], "ranges") != 0)) errx(2, "this program is for dyad bench");
    int peer = open_socket(argv[2], argv[3], connect);
    long count = atol(argv[copying ? 5 : 4]);

    double start = await_start();
    for (long i = 0; i < count; i++) {
        if (copying)
            copy_file(peer, argv[4], i);
        else
            read_range(peer, range_offset(i, atol(argv[5]), atol(argv[6])), atol(argv[5]));
    }
    return report(start);
}
