/* Prints a line, and ends as its argument says: well, fail or kill. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 2 || puts("42") < 0 || fflush(stdout)) return 2;
    if (strcmp(argv[1], "kill") == 0) raise(SIGKILL);
    return strcmp(argv[1], "well") == 0 ? 0 : 3;
}
