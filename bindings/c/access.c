/* Files that the caller opens and closes itself. */
#include "library.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "../stub/opens.h"

struct dyad_access {
    struct dyad_access *next;   /* among the writers */
    struct dyad_client *client; /* set if a RELEASE is owed */
    pid_t writer;
    bool published;
    bool abandoned; /* by another access to the same file */
    char *moved;    /* its path after dyad_rename, or NULL */
    char path[];
};

/* The service counts processes, so only the last access to a file releases it. */
static struct dyad_access *all_writers;

static const char *present_path(const dyad_access_t *access)
{
    return access->moved ? access->moved : access->path;
}

void dyad_move_accesses(const char *from, const char *to)
{
    size_t length = strlen(from);
    dyad_lock();
    for (dyad_access_t *access = all_writers; access; access = access->next) {
        const char *path = present_path(access);
        char *moved;
        if (strncmp(path, from, length) == 0 && (!path[length] || path[length] == '/') &&
            asprintf(&moved, "%s%s", to, path + length) >= 0) {
            free(access->moved);
            access->moved = moved;
        }
    }
    dyad_unlock();
}

static uint32_t request_flags(int open_flags)
{
    int mode = open_flags & O_ACCMODE;
    return (mode != O_WRONLY ? DYAD_FLAG_READ : 0) | (mode != O_RDONLY ? DYAD_FLAG_WRITE : 0) |
           (open_flags & O_CREAT ? DYAD_FLAG_CREATE : 0) |
           (open_flags & O_TRUNC ? DYAD_FLAG_TRUNCATE : 0) |
           (open_flags & O_APPEND ? DYAD_FLAG_APPEND : 0) |
           (open_flags & O_EXCL ? DYAD_FLAG_EXCLUSIVE : 0);
}

static dyad_rc_t begin_access(struct dyad_client *client, const char *fname, int open_flags, uint64_t stamp,
                              dyad_access_t **result)
{
    struct dyad_request request = {.call = {.op = DYAD_OP_OPEN, .flags = request_flags(open_flags), .version = stamp},
                                   .roles = DYAD_ROLE_ANY,
                                   .keep_link = open_flags & O_CREAT && open_flags & O_EXCL};
    dyad_rc_t rc = dyad_send_at(client, &request, fname);
    /* A path that does not resolve is left for the caller's own open to refuse. */
    bool managed = request.call.path && rc != DYAD_RC_UNTRACKED;
    if (managed && rc != DYAD_RC_OK)
        return rc;
    bool tracked = managed && request.call.outcome & DYAD_OUTCOME_TRACK;
    const char *path = managed ? request.path : fname;

    dyad_access_t *access = calloc(1, sizeof *access + strlen(path) + 1);
    if (!access) {
        if (tracked)
            dyad_send(client, &(struct dyad_call){.op = DYAD_OP_RELEASE, .flags = DYAD_FLAG_FAILED, .path = path});
        return dyad_fail_memory();
    }
    strcpy(access->path, path);
    access->published = managed && request.call.outcome & DYAD_OUTCOME_PUBLISHED;
    if (tracked) {
        access->client = client;
        access->writer = getpid();
        dyad_lock();
        client->references++;
        access->next = all_writers;
        all_writers = access;
        dyad_unlock();
    }
    *result = access;
    return DYAD_RC_OK;
}

dyad_rc_t dyad_access_begin(dyad_ctx_t *ctx, const char *fname, int open_flags,
                            dyad_access_t **access)
{
    if (access)
        *access = NULL;
    if (!fname || !access)
        return dyad_fail_null(__func__);
    struct dyad_client *client = dyad_ctx_client(ctx);
    if (!client)
        return dyad_fail(DYAD_RC_NOCTX, EINVAL, "%s: not initialised, or finalized already", fname);
    uint64_t stamp = request_flags(open_flags) & DYAD_FLAG_WRITE ? dyad_open_begins() : 0;
    dyad_rc_t rc = begin_access(client, fname, open_flags, stamp, access);
    dyad_open_ends(stamp);
    dyad_client_release(client);
    return rc;
}

const char *dyad_access_path(const dyad_access_t *access)
{
    return access ? access->path : "";
}

bool dyad_access_published(const dyad_access_t *access)
{
    return access && access->published;
}

/* Takes an access off the list, and says whether it was the last to its file. */
static bool leave_writers(dyad_access_t *access, bool abandoned, struct dyad_call *release, struct dyad_opens *opens)
{
    bool last = true;
    dyad_lock();
    dyad_note_opens(release, opens);
    access->abandoned |= abandoned;
    for (dyad_access_t **link = &all_writers; *link;) {
        dyad_access_t *other = *link;
        if (other == access) {
            *link = other->next;
            continue;
        }
        if (other->writer == access->writer && strcmp(present_path(other), present_path(access)) == 0) {
            other->abandoned |= access->abandoned;
            last = false;
        }
        link = &other->next;
    }
    dyad_unlock();
    return last;
}

dyad_rc_t dyad_access_end(dyad_access_t *access, dyad_access_result_t result)
{
    if (!access)
        return DYAD_RC_OK;
    int saved = errno;
    dyad_rc_t rc = DYAD_RC_OK;
    struct dyad_call release = {.op = DYAD_OP_RELEASE};
    struct dyad_opens opens;
    /* A forked child has a copy of its parent's access, but is not the writer. */
    if (access->client && leave_writers(access, result == DYAD_ACCESS_ABANDONED, &release, &opens) &&
        access->writer == getpid()) {
        release.path = present_path(access);
        release.flags = access->abandoned ? DYAD_FLAG_ABANDON : result == DYAD_ACCESS_NOT_OPENED ? DYAD_FLAG_FAILED : 0;
        rc = dyad_send(access->client, &release);
    }
    if (rc != DYAD_RC_OK)
        saved = errno;
    dyad_client_release(access->client);
    free(access->moved);
    free(access);
    errno = saved;
    return rc;
}
