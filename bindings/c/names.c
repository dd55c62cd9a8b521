/* Calls that make, move and remove names, or set a mode or a time. The service
 * makes the change, or declines: the library then makes the system call, past
 * any preload library, and reports it. */
#include "library.h"

#include <string.h>

#include "../stub/names.h"
#include "../stub/sys.h"

/* The system calls below take paths as they were given, so that the kernel has
 * the last word on them. */
struct name {
    const char *given;
    bool managed;
    unsigned outcome;
    char joined[DYAD_PATH_MAX], resolved[DYAD_PATH_MAX];
};

/* One call of the library. Its steps return 0 or an errno value. */
struct change {
    struct dyad_client *client;
    struct name name, source;
    char line[DYAD_ERROR_MAX];
};

static dyad_rc_t take_name(struct change *change, struct name *name, const char *fname)
{
    name->managed = false;
    name->outcome = 0;
    name->given = dyad_join_name(change->client, true, fname, name->joined);
    return name->given ? DYAD_RC_OK : dyad_fail_plainly(DYAD_RC_BADFIO, ENAMETOOLONG, fname);
}

/* After success, `end` must follow. */
static dyad_rc_t begin(struct change *change, dyad_ctx_t *ctx, const char *function,
                       const char *source, const char *fname)
{
    dyad_rc_t rc = dyad_enter(ctx, DYAD_ROLE_ANY, &change->client);
    if (rc != DYAD_RC_OK)
        return rc;
    change->line[0] = '\0';
    if (!source || !fname)
        rc = dyad_fail_null(function);
    else if ((rc = take_name(change, &change->source, source)) == DYAD_RC_OK)
        rc = take_name(change, &change->name, fname);
    if (rc != DYAD_RC_OK)
        dyad_client_release(change->client);
    return rc;
}

static dyad_rc_t end(struct change *change, int error)
{
    struct dyad_call call = {.op = DYAD_OP_CHANGED, .path = change->source.given};
    dyad_client_release(change->client);
    return error ? dyad_fail_call(error, &call, change->line) : DYAD_RC_OK;
}

static struct dyad_call request(struct change *change, enum dyad_op op, uint32_t flags)
{
    change->line[0] = '\0';
    return (struct dyad_call){.op = op, .flags = flags, .placeholder = -1, .error = change->line,
                              .error_capacity = sizeof change->line};
}

static int tell(struct change *change, enum dyad_op op, uint32_t flags)
{
    struct dyad_call call = request(change, op, flags);
    call.path = change->name.resolved;
    return change->name.managed ? dyad_stub_call(&change->client->stub, &call) : 0;
}

/* Makes a request that readies a name, which may be absent or unmanaged. */
static int prepare(struct change *change, struct name *name, enum dyad_op op, uint32_t flags, bool follow)
{
    struct dyad_call call = request(change, op, flags | DYAD_FLAG_NO_WAIT);
    name->resolved[0] = '\0';
    int error = dyad_stub_call_at(&change->client->stub, &call, AT_FDCWD, name->given, follow, name->resolved);
    if (call.placeholder >= 0)
        SYS(close, call.placeholder);
    name->managed = call.path != NULL;
    name->outcome = call.outcome;
    return name->managed && error != ENOENT ? error : 0;
}

static int change_name(struct change *change, struct dyad_call call, bool follow)
{
    struct name *name = &change->name;
    int error = dyad_stub_change_name(&change->client->stub, &call, AT_FDCWD, name->given, follow, name->resolved);
    name->managed = call.path != NULL;
    name->outcome = call.outcome;
    return error;
}

static int move_name(struct change *change, enum dyad_op op, uint32_t flags)
{
    struct dyad_call call = request(change, op, flags);
    int error = dyad_stub_move_name(&change->client->stub, &call, AT_FDCWD, change->source.given, false, AT_FDCWD,
                                    change->name.given, change->source.resolved, change->name.resolved);
    change->name.outcome = call.outcome;
    return error;
}

static bool is_declined(const struct change *change, int error)
{
    return !error && change->name.outcome & DYAD_OUTCOME_DECLINED;
}

static int reserve(struct change *change)
{
    return change_name(change, request(change, DYAD_OP_RESERVE, 0), false);
}

/* Follows a system call that has failed. */
static int give_up(struct change *change, long result)
{
    if (change->name.outcome & DYAD_OUTCOME_TRACK)
        tell(change, DYAD_OP_RELEASE, DYAD_FLAG_FAILED);
    change->line[0] = '\0';
    return (int)-result;
}

/* Follows a system call that makes or changes a name. */
static int report_change(struct change *change, long result)
{
    return result ? give_up(change, result) : tell(change, DYAD_OP_CHANGED, 0);
}

dyad_rc_t dyad_mkdir(dyad_ctx_t *ctx, const char *fname, mode_t mode)
{
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, __func__, fname, fname);
    if (rc != DYAD_RC_OK)
        return rc;
    struct dyad_call call = request(&change, DYAD_OP_MAKE_DIR, 0);
    call.a = mode;
    int error = change_name(&change, call, false);
    if (is_declined(&change, error))
        error = report_change(&change, SYS(mkdirat, AT_FDCWD, change.name.given, mode));
    return end(&change, error);
}

static dyad_rc_t remove_name(dyad_ctx_t *ctx, const char *function, const char *fname, bool directory)
{
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, function, fname, fname);
    if (rc != DYAD_RC_OK)
        return rc;
    uint32_t flags = directory ? DYAD_FLAG_TREE : 0;
    int error = change_name(&change, request(&change, DYAD_OP_UNLINK, flags), false);
    if (is_declined(&change, error)) {
        error = (int)-SYS(unlinkat, AT_FDCWD, change.name.given, directory ? AT_REMOVEDIR : 0);
        if (change.name.managed && (!error || (error == ENOENT && !directory)))
            error = tell(&change, DYAD_OP_REMOVE, flags | (error ? DYAD_FLAG_FAILED : 0));
    }
    return end(&change, error);
}

dyad_rc_t dyad_rmdir(dyad_ctx_t *ctx, const char *fname)
{
    return remove_name(ctx, __func__, fname, true);
}

dyad_rc_t dyad_unlink(dyad_ctx_t *ctx, const char *fname)
{
    return remove_name(ctx, __func__, fname, false);
}

static int prepare_target(struct change *change, unsigned flags)
{
    struct name *target = &change->name;
    struct stat source;
    int error = prepare(change, target, DYAD_OP_STAT, 0, false);
    if (error || !target->managed || SYS(newfstatat, AT_FDCWD, change->source.given, &source, AT_SYMLINK_NOFOLLOW))
        return error;
    if (flags & DYAD_RENAME_NOREPLACE)
        return reserve(change);
    /* The kernel replaces only an empty directory, and must see that it is not. */
    if (S_ISDIR(source.st_mode))
        return target->outcome & DYAD_OUTCOME_PLACEHOLDER ? ENOTDIR
                                                          : prepare(change, target, DYAD_OP_FETCH, DYAD_FLAG_TREE, false);
    if (!(target->outcome & (DYAD_OUTCOME_PUBLISHED | DYAD_OUTCOME_PLACEHOLDER)) ||
        strcmp(change->source.resolved, target->resolved) == 0)
        return 0;
    /* The service would set a file aside that comes onto a published name without a writer. */
    target->outcome |= DYAD_OUTCOME_TRACK;
    return tell(change, DYAD_OP_HOLD, DYAD_FLAG_WRITE | DYAD_FLAG_TRUNCATE);
}

static int rename_here(struct change *change, unsigned flags)
{
    struct name *source = &change->source, *target = &change->name;
    int error = prepare(change, source, DYAD_OP_FETCH, DYAD_FLAG_TREE, false);
    if (error || (error = prepare_target(change, flags)))
        return error;
    long result = SYS(renameat2, AT_FDCWD, source->given, AT_FDCWD, target->given, flags);
    if (result)
        return give_up(change, result);
    struct dyad_call call = request(change, DYAD_OP_RENAME, 0);
    call.path = source->resolved;
    call.rest = target->resolved;
    call.rest_length = strlen(target->resolved);
    return source->managed || target->managed ? dyad_stub_call(&change->client->stub, &call) : 0;
}

dyad_rc_t dyad_rename(dyad_ctx_t *ctx, const char *from, const char *to, unsigned flags)
{
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, __func__, from, to);
    if (rc != DYAD_RC_OK)
        return rc;
    if (flags & ~DYAD_RENAME_NOREPLACE)
        return end(&change, EINVAL);
    int error = move_name(&change, DYAD_OP_MOVE, flags ? DYAD_FLAG_EXCLUSIVE : 0);
    if (is_declined(&change, error))
        error = rename_here(&change, flags);
    if (!error)
        dyad_move_accesses(change.source.resolved, change.name.resolved);
    return end(&change, error);
}

dyad_rc_t dyad_link(dyad_ctx_t *ctx, const char *from, const char *to)
{
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, __func__, from, to);
    if (rc != DYAD_RC_OK)
        return rc;
    int error = move_name(&change, DYAD_OP_LINK, 0);
    if (is_declined(&change, error) && !(error = prepare(&change, &change.source, DYAD_OP_OPEN, DYAD_FLAG_READ, false)) &&
        !(error = reserve(&change)))
        error = report_change(&change, SYS(linkat, AT_FDCWD, change.source.given, AT_FDCWD, change.name.given, 0));
    return end(&change, error);
}

dyad_rc_t dyad_symlink(dyad_ctx_t *ctx, const char *target, const char *fname)
{
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, __func__, target ? fname : NULL, fname);
    if (rc != DYAD_RC_OK)
        return rc;
    int error = reserve(&change);
    if (!error)
        error = report_change(&change, SYS(symlinkat, target, AT_FDCWD, change.name.given));
    return end(&change, error);
}

/* Sets a mode or, if that is DYAD_SETS_TIME, a time. */
static dyad_rc_t set_attributes(dyad_ctx_t *ctx, const char *function, const char *fname, int64_t mode,
                                int64_t mtime_ns)
{
    enum { BILLION = 1000000000 };
    struct change change;
    dyad_rc_t rc = begin(&change, ctx, function, fname, fname);
    if (rc != DYAD_RC_OK)
        return rc;
    struct dyad_call call = request(&change, DYAD_OP_SET_ATTRIBUTES, 0);
    call.a = mode;
    call.b = mtime_ns;
    int error = change_name(&change, call, true);
    if (!is_declined(&change, error) || (error = prepare(&change, &change.name, DYAD_OP_OPEN, DYAD_FLAG_READ, true)))
        return end(&change, error);
    long rest = mtime_ns % BILLION;
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {mtime_ns / BILLION - (rest < 0), rest < 0 ? rest + BILLION : rest}};
    long result = mode == DYAD_SETS_TIME ? SYS(utimensat, AT_FDCWD, change.name.given, times, 0)
                                         : SYS(fchmodat, AT_FDCWD, change.name.given, mode);
    return end(&change, report_change(&change, result));
}

dyad_rc_t dyad_chmod(dyad_ctx_t *ctx, const char *fname, mode_t mode)
{
    return set_attributes(ctx, __func__, fname, mode & 07777, 0);
}

dyad_rc_t dyad_set_mtime(dyad_ctx_t *ctx, const char *fname, int64_t mtime_ns)
{
    return set_attributes(ctx, __func__, fname, DYAD_SETS_TIME, mtime_ns);
}
