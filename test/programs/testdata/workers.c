/* workers threads|forks|signals write|read DIR: many callers at once in one program. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, FORKS = 4, FILES = 12, WORDS = 2000 };

static int writing;

static unsigned long handle_file(long worker, int file) {
    char name[] = {(char)('a' + worker), (char)('a' + file), 0};
    unsigned words[WORDS], sum = 0;
    for (int i = 0; i < WORDS; i++) words[i] = writing ? (unsigned)(worker * 7919 + file * 31 + i) : 0;
    int fd = open(name, writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0644);
    if (fd < 0 || (writing ? write(fd, words, sizeof words) : read(fd, words, sizeof words)) < 0 || close(fd))
        err(1, "%s", name);
    for (int i = 0; i < WORDS; i++) sum = sum * 33 + words[i];
    return sum;
}

/* Readers all want the same files, and each starts with another. */
static void *work(void *number) {
    unsigned long sum = 0;
    for (long i = 0; i < (writing ? 1 : THREADS); i++)
        for (int file = 0; file < FILES; file++) sum += handle_file(((long)number + i) % THREADS, file);
    return (void *)sum;
}

static void in_threads(void) {
    pthread_t threads[THREADS];
    void *sum;
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < THREADS; i++) pthread_join(threads[i], &sum), printf("%p\n", sum);
}

static void in_forks(void) {
    handle_file(0, 0);
    for (long i = 0; i < FORKS; i++)
        if (!fork()) printf("%p\n", work((void *)i)), exit(0);
    printf("%p\n", work(0));
    for (int status; wait(&status) > 0;)
        if (status) exit(1);
}

static volatile sig_atomic_t handled;

static void on_alarm(int number) {
    (void)number;
    handle_file(0, 0);
    handled++;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL);
}

static void under_signals(void) {
    void *sum;
    signal(SIGALRM, on_alarm);
    raise(SIGALRM);
    do sum = work(0);
    while (handled < 20);
    signal(SIGALRM, SIG_IGN);
    printf("%p\n", sum);
}

int main(int argc, char **argv) {
    if (argc != 4 || chdir(argv[3])) return 2;
    writing = !strcmp(argv[2], "write");
    (argv[1][0] == 't' ? in_threads : argv[1][0] == 'f' ? in_forks : under_signals)();
    return 0;
}
