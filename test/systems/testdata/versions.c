/* Shows how the functions that glibc has in two versions behave.
 *
 *   versions DIR    DIR has sub/f, a link "dangling", and a script "plain" without #!
 *
 * With -DOLD_VERSIONS it is linked as a program of long ago was. */
#define _GNU_SOURCE
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef OLD_VERSIONS
#ifdef __x86_64__
__asm__(".symver realpath, realpath@GLIBC_2.2.5\n"
        ".symver glob, glob@GLIBC_2.2.5\n"
        ".symver nftw, nftw@GLIBC_2.2.5\n"
        ".symver posix_spawn, posix_spawn@GLIBC_2.2.5\n"
        ".symver posix_spawnp, posix_spawnp@GLIBC_2.2.5");
#else
__asm__(".symver glob, glob@GLIBC_2.17");
#endif
#endif

static int skip_subtrees(const char *path, const struct stat *status, int type, struct FTW *at) {
    (void)path, (void)status;
    return type == FTW_D && at->level > 0 ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}

static void show_spawn(const char *name, __typeof__(posix_spawn) *spawn) {
    char *arguments[] = {"./plain", NULL};
    pid_t child;
    int error = spawn(&child, arguments[0], NULL, NULL, arguments, environ);
    if (!error) waitpid(child, NULL, 0);
    printf("%s: %d\n", name, error);
}

int main(int argc, char **argv) {
    if (argc != 2 || chdir(argv[1])) return 2;
    printf("realpath: %d\n", realpath("sub/f", NULL) ? 0 : errno);
    printf("canonicalize_file_name: %d\n", canonicalize_file_name("sub/f") ? 0 : errno);
    glob_t matches;
    printf("glob: %d\n", glob("dangling", 0, NULL, &matches));
    printf("nftw: %d\n", nftw(".", skip_subtrees, 4, FTW_PHYS | FTW_ACTIONRETVAL));
    show_spawn("posix_spawn", posix_spawn);
    show_spawn("posix_spawnp", posix_spawnp);
}
