// timed write DIR COUNT SIZE   prints the mean seconds that closing a file took
// timed read DIR COUNT SIZE    prints the seconds that reading them all took
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: timed write|read DIR COUNT SIZE");
    int writes = strcmp(argv[1], "write") == 0, count = atoi(argv[3]);
    ssize_t size = atol(argv[4]);
    char *bytes = malloc((size_t)size), path[4096];
    memset(bytes, 'x', (size_t)size);
    if (writes)
        mkdir(argv[2], 0777);
    double began = now(), closing = 0;
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%d", argv[2], i);
        int fd = open(path, writes ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0644);
        if (fd < 0 || (writes ? write(fd, bytes, (size_t)size) : read(fd, bytes, (size_t)size)) != size)
            err(1, "%s", path);
        double before = now();
        if (close(fd) != 0)
            err(1, "%s", path);
        closing += now() - before;
    }
    printf("%.9f\n", writes ? closing / count : now() - began);
    free(bytes);
    return 0;
}
