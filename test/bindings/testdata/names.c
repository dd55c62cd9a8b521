/* One call of the C library for each run, which prints the errno of a failure. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>

#include <dyad/client/dyad_client.h>

#include "check.h"

/* With `pause`, it says that it has written, and closes at the end of its input. */
static dyad_rc_t write_text(dyad_ctx_t *ctx, const char *name, int flags, const char *text, bool pause)
{
    dyad_access_t *access;
    dyad_rc_t rc = dyad_access_begin(ctx, name, flags |= O_WRONLY | O_CREAT, &access);
    if (rc != DYAD_RC_OK)
        return rc;
    int fd = open(dyad_access_path(access), flags, 0644);
    CHECK(fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text));
    if (pause)
        CHECK(close(creat("written", 0600)) == 0 && getchar() == EOF);
    CHECK(close(fd) == 0);
    return dyad_access_end(access, DYAD_ACCESS_DONE);
}

static dyad_rc_t run(dyad_ctx_t *ctx, const char *call, const char *first, const char *second)
{
#define IS(name) (strcmp(call, name) == 0)
    return IS("mkdir")       ? dyad_mkdir(ctx, first, 0755)
           : IS("rmdir")     ? dyad_rmdir(ctx, first)
           : IS("unlink")    ? dyad_unlink(ctx, first)
           : IS("rename")    ? dyad_rename(ctx, first, second, 0)
           : IS("noreplace") ? dyad_rename(ctx, first, second, DYAD_RENAME_NOREPLACE)
           : IS("link")      ? dyad_link(ctx, first, second)
           : IS("symlink")   ? dyad_symlink(ctx, first, second)
           : IS("chmod")     ? dyad_chmod(ctx, first, (mode_t)strtol(second, NULL, 8))
           : IS("mtime")     ? dyad_set_mtime(ctx, first, atoll(second))
           : IS("produce")   ? dyad_produce(ctx, first)
           : IS("append")    ? write_text(ctx, first, O_APPEND, second, false)
           : IS("create")    ? write_text(ctx, first, O_EXCL, second, false)
                             : write_text(ctx, first, 0, second, true);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2 && dyad_init_env(DYAD_COMM_RECV, NULL) == DYAD_RC_OK);
    if (run(dyad_ctx_get(), argv[1], argv[2], argc > 3 ? argv[3] : NULL) != DYAD_RC_OK)
        printf("%d", errno);
    return dyad_finalize();
}
