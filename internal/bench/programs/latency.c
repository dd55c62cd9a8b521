/* Times each file from just before its close until a waiting reader has checked it.
 *
 *   bench-latency write HOST RATE DIR COUNT SIZE dyad|raw   prints its port, and at the end 0
 *   bench-latency read  HOST PORT DIR COUNT SIZE dyad|raw   prints the sum of the times
 *
 * The writer pauses before each file, and writes RATE bytes a second unless that
 * is 0. Between files the two compare clocks. With raw, the closed file crosses their stream too. */
#include "clocks.h"
#include "content.h"

static const char *dir;
static long count, size;
static bool raw;

static double write_files(int peer, double rate) {
    answer_probes(peer, 0); /* the reader has started */
    for (long file = 0; file < count; file++) {
        usleep(PAUSE_US);
        int fd = fill_file(dir, file, size, rate);
        double closing = clock_seconds();
        close_written(fd, dir, file);
        if (raw) {
            fd = open_file(dir, file, O_RDONLY);
            send_bytes(peer, fd, 0, size);
            close(fd);
        }
        answer_probes(peer, closing);
    }
    return 0;
}

static double read_files(int peer) {
    await_start();
    ask_closing(peer);
    double sum = 0;
    for (long file = 0; file < count; file++) {
        if (raw) {
            int fd = open_file(dir, file, O_WRONLY | O_CREAT | O_TRUNC);
            receive_bytes(peer, fd, size);
            close_written(fd, dir, file);
        }
        check_file(dir, file, size);
        double checked = clock_seconds();
        sum += checked - ask_closing(peer);
    }
    return sum;
}

int main(int argc, char **argv) {
    if (choose_names(argc, argv) != 8) errx(2, "this program is for dyad bench");
    dir = argv[4];
    count = atol(argv[5]);
    size = atol(argv[6]);
    raw = strcmp(argv[7], "raw") == 0;
    prepare_content();
    double seconds = strcmp(argv[1], "write") == 0 ? write_files(accept_one(argv[2]), atof(argv[3]))
                                                   : read_files(open_socket(argv[2], argv[3], connect));
    return printf("%.9f\n", seconds) < 0;
}
