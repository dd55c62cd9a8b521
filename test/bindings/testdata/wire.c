/* wire PATH COUNT: prints the nanoseconds that COUNT raw exchanges over loopback
 * TCP take: an offset goes to another process, and 64 KiB of the file come back. */
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char bytes[64 << 10];

static int tuned_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4); /* a pacing default would flatter DYAD */
    return fd;
}

static void serve(int peer, int file)
{
    for (off_t offset; recv(peer, &offset, sizeof offset, MSG_WAITALL) == sizeof offset;)
        if (sendfile(peer, file, &offset, sizeof bytes) != sizeof bytes)
            err(1, "sendfile");
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = tuned_socket(), file = argc == 3 ? open(argv[1], O_RDONLY) : -1;
    if (file < 0 || bind(listener, generic, length) || listen(listener, 1) || getsockname(listener, generic, &length))
        err(1, "setting up");
    if (fork() == 0) {
        serve(accept(listener, NULL, NULL), file);
        return 0;
    }
    int peer = tuned_socket();
    if (connect(peer, generic, length))
        err(1, "connect");
    off_t size = lseek(file, 0, SEEK_END);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    srandom((unsigned)start.tv_nsec);
    for (int left = atoi(argv[2]); left > 0; left--) {
        off_t offset = random() % (size - (off_t)sizeof bytes);
        if (send(peer, &offset, sizeof offset, 0) < 0 || recv(peer, bytes, sizeof bytes, MSG_WAITALL) != sizeof bytes)
            err(1, "exchange");
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%lld", (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
    return 0;
}
