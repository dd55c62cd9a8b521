/* Times the reader of one file that grows by COUNT pieces of SIZE bytes.
 *
 *   bench-grow WAY write HOST 0    DIR COUNT SIZE dyad|raw   prints its port, and at the end 0
 *   bench-grow WAY read  HOST PORT DIR COUNT SIZE dyad|raw   prints its time
 *
 * lines    The sum of the times from each write, after a pause, until it is read from the open file.
 * work     Both spend WORK_US on each piece. With raw, the reader only waits for the writer.
 * appends  Each piece has an open and a close of its own, and the reader opens the file again for it
 *          before the next is written. With raw, the piece crosses their stream. */
#include "clocks.h"
#include "content.h"

enum { WORK_US = 40000 };

static const char *way, *dir;
static long count, size;
static bool raw;

static bool is(const char *name) { return strcmp(way, name) == 0; }

static long next_length(long done) { return size - done < (long)sizeof content ? size - done : (long)sizeof content; }

static void write_piece(int fd, long piece) {
    for (long done = 0, length; done < size; done += length) {
        length = next_length(done);
        for (long at = 0; at < length; at += PAGE) memcpy(content + at, &(uint64_t){page_mark(piece, done + at)}, WORD);
        if (write(fd, content, (size_t)length) != length) err(1, "write %s", file_path(dir, 0));
    }
}

static void check_piece(int fd, long piece) {
    for (long done = 0, length; done < size; done += length) {
        length = next_length(done);
        for (long at = 0, got; at < length; at += got)
            if ((got = read(fd, content + at, (size_t)(length - at))) <= 0) err(1, "read %s", file_path(dir, 0));
        check_pages(content, length, piece, done);
    }
}

static void write_appends(int peer) {
    for (long piece = 0; piece < count; piece++) {
        int fd = open_file(dir, 0, O_WRONLY | O_CREAT | O_APPEND);
        write_piece(fd, piece);
        close_written(fd, dir, 0);
        send(peer, "!", 1, 0);
        if (raw) {
            send_bytes(peer, fd = open_file(dir, 0, O_RDONLY), piece * size, size);
            close(fd);
        }
        answer_probes(peer, 0);
    }
}

static void read_appends(int peer) {
    for (long piece = 0; piece < count; piece++) {
        if (recv(peer, &(char){0}, 1, 0) != 1) errx(1, "the writer has gone");
        if (raw) {
            int fd = open_file(dir, 0, O_WRONLY | O_CREAT | O_APPEND);
            receive_bytes(peer, fd, size);
            close_written(fd, dir, 0);
        }
        int fd = open_file(dir, 0, O_RDONLY);
        lseek(fd, piece * size, SEEK_SET);
        check_piece(fd, piece);
        close(fd);
        ask_closing(peer);
    }
}

static void write_open(int peer) {
    int fd = open_file(dir, 0, O_WRONLY | O_CREAT | O_TRUNC);
    if (is("lines")) answer_probes(peer, 0); /* the reader has it open */
    for (long piece = 0; piece < count; piece++) {
        usleep(is("lines") ? PAUSE_US : WORK_US);
        double writing = clock_seconds();
        write_piece(fd, piece);
        if (is("lines")) answer_probes(peer, writing);
    }
    close_written(fd, dir, 0);
}

/* Returns the sum of the times of the lines. */
static double read_open(int peer) {
    double sum = 0;
    int fd = open_file(dir, 0, O_RDONLY);
    if (is("lines")) ask_closing(peer);
    for (long piece = 0; piece < count; piece++) {
        check_piece(fd, piece);
        double checked = clock_seconds();
        if (is("lines")) sum += checked - ask_closing(peer);
        else usleep(WORK_US);
    }
    if (read(fd, content, 1) != 0) err(1, "the end of %s", file_path(dir, 0));
    return sum;
}

static double read_file(int peer) {
    double start = await_start(), lines = 0;
    ask_closing(peer);
    if (is("appends")) read_appends(peer);
    else if (!raw) lines = read_open(peer);
    ask_closing(peer);
    return is("lines") ? lines : clock_seconds() - start;
}

static double write_file(int peer) {
    answer_probes(peer, 0); /* the reader has started */
    if (is("appends")) write_appends(peer);
    else write_open(peer);
    answer_probes(peer, 0);
    return 0;
}

int main(int argc, char **argv) {
    if (choose_names(argc, argv) != 9) errx(2, "this program is for dyad bench");
    way = argv[1];
    dir = argv[5];
    count = atol(argv[6]);
    size = atol(argv[7]);
    raw = strcmp(argv[8], "raw") == 0;
    prepare_content();
    double seconds = strcmp(argv[2], "write") == 0 ? write_file(accept_one(argv[3]))
                                                   : read_file(open_socket(argv[3], argv[4], connect));
    return printf("%.9f\n", seconds) < 0;
}
