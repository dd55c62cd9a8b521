//go:build margo

#include "primary.h"

#include <margo.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static struct {
    pthread_once_t once;
    int running;
    pthread_mutex_t turn;
    sem_t posted, finished;
    void (*job)(void *);
    void *arg;
} primary = {.once = PTHREAD_ONCE_INIT, .turn = PTHREAD_MUTEX_INITIALIZER};

static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) continue;
}

static void *serve(void *unused) {
    margo_set_environment(NULL);
    int running = primary.running = ABT_init(0, NULL) == ABT_SUCCESS;
    sem_post(&primary.finished);
    while (running) {
        wait_for(&primary.posted);
        primary.job(primary.arg);
        sem_post(&primary.finished);
    }
    return unused;
}

static void start(void) {
    sem_init(&primary.posted, 0, 0);
    sem_init(&primary.finished, 0, 0);
    /* Margo's threads inherit the mask, which keeps Go's handlers off them. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int failed = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failed) return;
    pthread_detach(thread);
    wait_for(&primary.finished);
}

int on_primary(void (*job)(void *), void *arg) {
    pthread_once(&primary.once, start);
    if (!primary.running) return -1;
    pthread_mutex_lock(&primary.turn);
    primary.job = job;
    primary.arg = arg;
    sem_post(&primary.posted);
    wait_for(&primary.finished);
    pthread_mutex_unlock(&primary.turn);
    return 0;
}
