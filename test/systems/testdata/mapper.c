/* Maps a new file and closes it. A child stores "half" there, and after SIGUSR1 "last". */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    int fd = argc == 2 ? open(argv[1], O_RDWR | O_CREAT, 0600) : -1, received, status;
    if (fd < 0 || ftruncate(fd, 4)) return 1;
    char *bytes = mmap(NULL, 4, PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED || close(fd)) return 1;
    memcpy(bytes, "half", 4);
    pid_t child = fork();
    if (child == 0) {
        volatile char *touch = bytes;
        *touch = 'h';
        puts("mapped");
        fflush(stdout);
        sigwait(&go, &received);
        memcpy(bytes, "last", 4);
        return munmap(bytes, 4);
    }
    if (munmap(bytes, 4) || sigwait(&go, &received) || kill(child, SIGUSR1) || wait(&status) < 0) return 1;
    return status != 0;
}
