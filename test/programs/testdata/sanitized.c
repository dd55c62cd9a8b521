/* sanitized FROM TO [faulty]: four threads each list the working directory and
 * describe its entries. Then it copies a line. If faulty, it races and overflows. */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#ifdef OWN_OPTIONS
const char *__asan_default_options(void) { return "exitcode=7"; }
#endif

static void *describe_all(void *shared) {
    struct stat status;
    if (shared) ++*(volatile int *)shared;
    for (int round = 0; round < 5; round++) {
        DIR *stream = opendir(".");
        for (struct dirent *entry; (entry = readdir(stream));)
            if (stat(entry->d_name, &status)) exit(2);
        closedir(stream);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[4];
    int faulty = argc > 3, shared = 0;
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, describe_all, faulty ? &shared : NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);

    FILE *from = fopen(argv[1], "r"), *to = fopen(argv[2], "w");
    char *line = calloc(faulty ? 2 : 99, 1);
    for (int i = 0, c; (c = getc(from)) != EOF;) line[i++] = (char)c;
    fputs(line, to);
    free(line);
    /* The exit must publish `to`, among the sanitizer's own handlers. */
    return fclose(from);
}
