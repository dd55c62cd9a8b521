/* An ordinary program that writes files, or reads and checks them.
 *
 *   bench-files write|read|reopen DIR COUNT SIZE PROCESSES
 *   bench-files ask|answer        DIR COUNT SIZE 1
 *
 * reopen opens and closes f0. ask and answer take turns: one writes the even
 * files and the other the odd, each after it has read the file before. */
#include <sys/wait.h>

#include "content.h"

static const char *dir;
static long size;

static void write_file(long file) { close_written(fill_file(dir, file, size, 0), dir, file); }
static void read_file(long file) { check_file(dir, file, size); }

static void reopen(long turn) {
    static const char *path;
    (void)turn;
    if (!path) path = file_path(dir, 0);
    if (close(open(path, O_RDONLY)) < 0) err(1, "open %s", path);
}

static void ask(long file) { (file % 2 ? read_file : write_file)(file); }
static void answer(long file) { (file % 2 ? write_file : read_file)(file); }

static void share_out(void (*step)(long), long count, long processes) {
    for (long share = 0; share < processes; share++) {
        pid_t child = processes > 1 ? fork() : 0;
        if (child < 0) err(1, "fork");
        if (child > 0) continue;
        for (long file = share; file < count; file += processes) step(file);
        if (processes > 1) _exit(0);
    }
    for (int status; wait(&status) > 0;)
        if (status != 0) exit(1);
}

int main(int argc, char **argv) {
    argc = choose_names(argc, argv);
    static const struct {
        const char *name;
        void (*step)(long);
    } jobs[] = {{"write", write_file}, {"read", read_file}, {"reopen", reopen}, {"ask", ask}, {"answer", answer}};
    for (size_t i = 0; argc == 6 && i < sizeof jobs / sizeof *jobs; i++) {
        if (strcmp(argv[1], jobs[i].name) != 0) continue;
        dir = argv[2];
        size = atol(argv[4]);
        prepare_content();
        double start = await_start();
        share_out(jobs[i].step, atol(argv[3]), atol(argv[5]));
        return report(start);
    }
    errx(2, "this program is for dyad bench");
}
