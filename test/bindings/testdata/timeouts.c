/* An unmodified program whose calls meet a service in trouble.
 *
 *   timeouts open PATH    opens; SIGUSR1 has SA_RESTART, SIGUSR2 has not
 *   timeouts close PATH   writes, and closes at a line of standard input
 *   timeouts cancel PATH  opens in a thread, which a line of standard input cancels
 *   timeouts glob PATTERN
 *
 * It prints how the call ended. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void say_handled(int number)
{
    (void)number;
    if (write(STDOUT_FILENO, "handled\n", 8) != 8)
        _exit(2);
}

static void *open_file(void *path)
{
    puts(open(path, O_RDONLY) < 0 ? strerror(errno) : "opened");
    return NULL;
}

static int count_signalfds(void)
{
    int count = 0;
    DIR *fds = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(fds));) {
        char target[64] = "";
        count += readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 &&
                 strstr(target, "signalfd");
    }
    closedir(fds);
    return count;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    setvbuf(stdout, NULL, _IONBF, 0);
    /* A further argument leaves out the handler without SA_RESTART. */
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = say_handled, .sa_flags = SA_RESTART}, NULL);
    if (argc == 3)
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = say_handled}, NULL);

    if (!strcmp(argv[1], "open")) {
        open_file(argv[2]);
    } else if (!strcmp(argv[1], "close")) {
        int fd = open(argv[2], O_WRONLY | O_CREAT, 0600);
        puts(write(fd, "text", 4) == 4 ? "written" : strerror(errno));
        getchar();
        puts(close(fd) ? strerror(errno) : "closed");
    } else if (!strcmp(argv[1], "cancel")) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, open_file, argv[2]);
        getchar();
        pthread_cancel(thread);
        pthread_join(thread, &result);
        printf("%s, %d left open\n", result == PTHREAD_CANCELED ? "cancelled" : "returned",
               count_signalfds());
    } else {
        glob_t found;
        int result = glob(argv[2], 0, NULL, &found);
        puts(result == GLOB_ABORTED ? strerror(errno) : result ? "no match" : found.gl_pathv[0]);
        globfree(&found);
    }
    return 0;
}
