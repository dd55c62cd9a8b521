/* overflow fclose|exit FILE: buffers more than the file may hold. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
    FILE *stream = fopen(argv[2], "w");
    fprintf(stream, "%2000d", 1);
    return !strcmp(argv[1], "fclose") && fclose(stream);
}
