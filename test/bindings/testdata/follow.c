/* follow WAY PATH: prints a file as it grows, and then the errno of a read that failed. */
#include <dyad/client/dyad_client.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static int with_library(const char *path)
{
    char bytes[64];
    size_t count;
    int fd;
    CHECK(dyad_init_env(DYAD_COMM_RECV, NULL) == DYAD_RC_OK);
    CHECK(dyad_follow(dyad_ctx_get(), path, false, NULL) != DYAD_RC_OK);
    CHECK(dyad_follow(dyad_ctx_get(), path, false, &fd) == DYAD_RC_OK);
    while (dyad_follow_read(dyad_ctx_get(), fd, bytes, sizeof bytes, &count) == DYAD_RC_OK) {
        if (!count)
            return 0;
        fwrite(bytes, 1, count, stdout);
    }
    return errno;
}

static int with_stdio(FILE *file, bool closes_on_exec)
{
    CHECK(file && (fcntl(fileno(file), F_GETFD) == FD_CLOEXEC) == closes_on_exec);
    for (int c; (c = getc(file)) != EOF;)
        putchar(c);
    return ferror(file) ? errno : 0;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    setbuf(stdout, NULL);
    int error = !strcmp(argv[1], "library") ? with_library(argv[2])
                : !strcmp(argv[1], "fopen") ? with_stdio(fopen(argv[2], "re"), true)
                : !strcmp(argv[1], "freopen") ? with_stdio(freopen(argv[2], "r", stdin), false)
                                              : with_stdio(fdopen(open(argv[2], O_RDONLY), "r"), false);
    printf("%d", error);
    return 0;
}
