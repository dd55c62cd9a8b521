/* waiters DIR COUNT: that many threads each open one of DIR/f0 to DIR/f99, which must hold
 * its own number. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *dir;

static void *wait_for_file(void *argument)
{
    long number = (long)argument % 100;
    char path[256], text[8] = "";
    snprintf(path, sizeof path, "%s/f%ld", dir, number);
    int fd = open(path, O_RDONLY);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        err(1, "%s", path);
    if (atol(text) != number)
        errx(1, "%s holds %s", path, text);
    close(fd);
    return NULL;
}

int main(int argc, char **argv)
{
    struct rlimit files;
    if (argc != 3 || getrlimit(RLIMIT_NOFILE, &files) != 0)
        return 2;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    dir = argv[1];
    long count = atol(argv[2]);
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, wait_for_file, (void *)i) != 0)
            errx(2, "cannot start thread %ld", i);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
