/* The yardstick: files over one TCP stream, with no catalog, checksum or service.
 *
 *   bench-wire serve  HOST DIR            prints its port and serves one client
 *   bench-wire copy   HOST PORT DIR COUNT
 *   bench-wire ranges HOST PORT COUNT SIZE FILE_SIZE */
#include <sys/stat.h>

#include "stream.h"

/* A size of zero asks for the whole file. */
struct request {
    int64_t file, offset, size;
};

static int serve(const char *host, const char *dir) {
    int peer = accept_one(host);

    double start = clock_seconds();
    for (struct request asked; recv(peer, &asked, sizeof asked, MSG_WAITALL) == sizeof asked;) {
        int fd = open_file(dir, asked.file, O_RDONLY);
        struct stat status;
        if (!asked.size && fstat(fd, &status) == 0) asked.size = status.st_size;
        send(peer, &asked.size, sizeof asked.size, asked.size ? MSG_MORE : 0);
        send_bytes(peer, fd, asked.offset, asked.size);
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
    receive_bytes(peer, fd, receive_size(peer));
    close(fd);
}

static void read_range(int peer, long offset, long size) {
    send(peer, &(struct request){.offset = offset, .size = size}, sizeof(struct request), 0);
    if (size > (long)sizeof chunk || receive_size(peer) != size || recv(peer, chunk, (size_t)size, MSG_WAITALL) != size)
        errx(1, "cannot read the range at %ld", offset);
    check_pages(chunk, size, 0, offset);
}

int main(int argc, char **argv) {
    argc = choose_names(argc, argv);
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
