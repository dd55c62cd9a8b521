/* turns DIR PLAYER: players 0 and 1 pass numbered files back and forth as fast as they can, and
 * player 2 stands in for 1 now and then. Each must be able to stat what it has just read. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static int writer_of(int turn) { return turn % 100 == 51 ? 2 : turn % 2; }

static FILE *open_turn(char *path, const char *dir, int turn, const char *mode)
{
    sprintf(path, "%.200s/f%d", dir, turn);
    FILE *file = fopen(path, mode);
    if (!file)
        err(1, "open %s", path);
    return file;
}

int main(int argc, char **argv)
{
    char path[256];
    struct stat status;
    for (int turn = 0, got; argc == 3 && turn < 1000; turn++) {
        if (writer_of(turn) != atoi(argv[2]))
            continue;
        if (turn > 0) {
            FILE *last = open_turn(path, argv[1], turn - 1, "r");
            if (fscanf(last, "%d", &got) != 1 || got != turn - 1 || fclose(last) != 0)
                errx(1, "%s has the wrong bytes", path);
            if (turn % 30 < 2 && stat(path, &status) != 0)
                err(1, "stat %s", path);
        }
        FILE *next = open_turn(path, argv[1], turn, "w");
        if (fprintf(next, "%d\n", turn) < 0 || fclose(next) != 0)
            err(1, "write %s", path);
    }
    return argc != 3;
}
