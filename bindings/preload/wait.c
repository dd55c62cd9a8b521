/* Tells the service of the helpers that a task has ended with SIGTERM, whose
 * files count as complete. Before Linux 6.15 only their parent can know. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "preload.h"
#include "witness.h"

NOINLINE static void report_terminated(pid_t pid) {
    if (stage != STAGE_ACTIVE || !dyad_stub_setting(&stub, "DYAD_TASK") || kernel_keeps_exit_status()) return;
    /* A failure shows at the end of the task. */
    char unheard[1];
    struct dyad_call call = {
        .op = DYAD_OP_TASK_END, .a = SIGTERM, .b = -pid, .error = unheard, .error_capacity = sizeof unheard};
    dyad_stub_call(&stub, &call);
}

static pid_t reaped(pid_t pid, const int *status) {
    if (pid > 0 && WIFSIGNALED(*status) && WTERMSIG(*status) == SIGTERM) report_terminated(pid);
    return pid;
}

#define DEFINE_WAIT(name, parameters, ...) \
    EXPORT pid_t name parameters { \
        int own; \
        if (!status) status = &own; \
        return reaped(NEXT(name)(__VA_ARGS__), status); \
    }

DEFINE_WAIT(wait, (int *status), status)
DEFINE_WAIT(waitpid, (pid_t pid, int *status, int options), pid, status, options)
DEFINE_WAIT(wait3, (int *status, int options, struct rusage *usage), status, options, usage)
DEFINE_WAIT(wait4, (pid_t pid, int *status, int options, struct rusage *usage), pid, status, options, usage)

EXPORT int waitid(idtype_t type, id_t id, siginfo_t *info, int options) {
    int result = NEXT(waitid)(type, id, info, options);
    if (!result && info && info->si_pid > 0 && info->si_code == CLD_KILLED && info->si_status == SIGTERM)
        report_terminated(info->si_pid);
    return result;
}
