/* dyad.so, the Flux broker module. It only keeps this rank's service running,
 * as a process of its own, so that nothing the service does can harm the broker. */
#include <errno.h>
#include <flux/core.h>
#include <pthread.h>
#include <string.h>

#include "child.h"

/* In seconds. */
static const double start_patience = 60, first_pause = 0.05, longest_pause = 10;

struct module {
    flux_t *broker;
    flux_reactor_t *reactor;
    const char *uri;
    int argc;
    char **argv;

    struct child child;
    double started, pause;
    flux_watcher_t *lifeline, *restart;
    flux_future_t *states;
};

static void end_service(struct module *module) {
    flux_watcher_destroy(module->lifeline);
    module->lifeline = NULL;
    if (!child_end(&module->child)) flux_log(module->broker, LOG_WARNING, "killed the service, which did not exit");
}

static const char *last_words(const struct child *child) {
    return child->error[0] ? child->error : "the service ended unexpectedly";
}

static void restart_later(struct module *module) {
    if (flux_reactor_time() - module->started > longest_pause) module->pause = first_pause;
    flux_log(module->broker, LOG_ERR, "%s; starting it again in %.2g s", last_words(&module->child), module->pause);
    flux_timer_watcher_reset(module->restart, module->pause, 0);
    flux_watcher_start(module->restart);
    module->pause = 2 * module->pause < longest_pause ? 2 * module->pause : longest_pause;
}

static void on_lifeline(flux_reactor_t *reactor, flux_watcher_t *watcher, int events, void *argument) {
    (void)watcher, (void)events;
    struct module *module = argument;
    if (child_listen(&module->child, 0)) return;
    end_service(module);
    if (module->child.stopping)
        flux_reactor_stop(reactor);
    else
        restart_later(module);
}

static bool start_service(struct module *module) {
    module->started = flux_reactor_time();
    if (!child_start(&module->child, module->uri, module->argc, module->argv)) return false;
    module->lifeline = flux_fd_watcher_create(module->reactor, module->child.lifeline, FLUX_POLLIN, on_lifeline, module);
    if (!module->lifeline) {
        end_service(module);
        return false;
    }
    flux_watcher_start(module->lifeline);
    return true;
}

static void on_restart(flux_reactor_t *reactor, flux_watcher_t *watcher, int events, void *module) {
    (void)reactor, (void)watcher, (void)events;
    if (!start_service(module)) restart_later(module);
}

/* The numbers of the broker's states differ between releases; their names do not. */
static bool shutting_down(flux_t *broker) {
    flux_future_t *answer = flux_rpc(broker, "state-machine.get", NULL, FLUX_NODEID_ANY, 0);
    const char *state = "";
    bool late = flux_rpc_get_unpack(answer, "{s:s}", "state", &state) == 0 &&
                (!strcmp(state, "shutdown") || !strcmp(state, "finalize") || !strcmp(state, "goodbye"));
    flux_future_destroy(answer);
    return late;
}

/* An instance unloads only the modules that it loaded itself, and stalls on others. */
static void on_state(flux_future_t *states, void *argument) {
    struct module *module = argument;
    if (flux_rpc_get(states, NULL) == 0) flux_future_reset(states);
    if (shutting_down(module->broker)) flux_reactor_stop(module->reactor);
}

/* Returns an errno. The reactor must not run yet: the load succeeds when it does. */
static int load(struct module *module) {
    if (!(module->uri = flux_attr_get(module->broker, "local-uri")) ||
        !(module->restart = flux_timer_watcher_create(module->reactor, 0, 0, on_restart, module)) ||
        !(module->states = flux_rpc(module->broker, "state-machine.monitor", NULL, FLUX_NODEID_ANY, FLUX_RPC_STREAMING)) ||
        flux_future_then(module->states, -1, on_state, module) < 0)
        return errno;

    int error = start_service(module) ? 0 : errno;
    while (!error && !module->child.ready) {
        if (!child_listen(&module->child, 1000)) {
            error = module->child.error[0] ? EINVAL : ECONNRESET;
        } else if (flux_reactor_time() - module->started > start_patience) {
            strcpy(module->child.error, "the service did not become ready in time");
            error = ETIMEDOUT;
        }
    }
    /* Only the errno reaches the user's command, so the cause goes to the broker's log. */
    if (error) flux_log(module->broker, LOG_ERR, "%s", last_words(&module->child));
    return error;
}

static void unload(void *argument) {
    struct module *module = argument;
    end_service(module);
    flux_watcher_destroy(module->restart);
    flux_future_destroy(module->states);
}

__attribute__((visibility("default"))) int mod_main(flux_t *broker, int argc, char **argv) {
    struct module module = {
        .broker = broker, .reactor = flux_get_reactor(broker), .argc = argc, .argv = argv, .pause = first_pause};
    int error;
    pthread_cleanup_push(unload, &module); /* "flux module remove --cancel" cancels this thread */
    error = load(&module);
    /* An error returned after this point would end the broker. */
    if (!error && flux_reactor_run(module.reactor, 0) < 0) flux_log_error(broker, "the reactor failed");
    pthread_cleanup_pop(1);
    errno = error;
    return error ? -1 : 0;
}
