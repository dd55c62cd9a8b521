/* The process's kept connections. A call claims a slot with one atomic
 * exchange, so a thread or signal handler that finds it busy takes another. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "internal.h"

enum { POOL_SLOTS = 64 };

struct dyad_slot {
    bool busy;
    int waiter; /* the thread that is in a long wait here */
    int fd;
    uint64_t inode; /* 0 without a connection */
    uint64_t stub_id;
};

static struct dyad_slot pool[POOL_SLOTS];

/* The child of a vfork shares the pool's memory, but must not touch it. */
static int pool_owner;

static uint64_t socket_inode(int fd) {
    struct stat status;
    return SYS(fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool still_ours(int fd, uint64_t inode) { return inode && socket_inode(fd) == inode; }

static bool claim_slot(struct dyad_slot *slot) {
    return !__atomic_load_n(&slot->busy, __ATOMIC_RELAXED) &&
           !__atomic_exchange_n(&slot->busy, true, __ATOMIC_ACQUIRE);
}

static void release_slot(struct dyad_slot *slot) {
    __atomic_store_n(&slot->waiter, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->busy, false, __ATOMIC_RELEASE);
}

static void empty_slot(struct dyad_slot *slot) {
    if (still_ours(slot->fd, slot->inode)) SYS(close, slot->fd);
    slot->inode = 0;
    release_slot(slot);
}

static void forget_parents_pool(void) {
    for (int i = 0; i < POOL_SLOTS; i++)
        if (pool[i].inode || pool[i].busy) empty_slot(&pool[i]);
    pool_owner = sys_getpid();
}

__attribute__((constructor(101))) static void start_pool(void) {
    pool_owner = sys_getpid();
    pthread_atfork(NULL, NULL, forget_parents_pool);
}

/* Closes the connections of threads that were cancelled in a wait, which the
 * service would otherwise still count as waiting. */
static void reap_abandoned_slots(void) {
    for (int i = 0; i < POOL_SLOTS; i++) {
        int waiter = __atomic_load_n(&pool[i].waiter, __ATOMIC_ACQUIRE);
        if (waiter && SYS(tgkill, pool_owner, waiter, 0) == -ESRCH &&
            __atomic_compare_exchange_n(&pool[i].waiter, &waiter, 0, false, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            empty_slot(&pool[i]);
    }
}

void dyad_pool_take(const struct dyad_stub *stub, struct dyad_connection *connection) {
    *connection = (struct dyad_connection){.fd = -1};
    if (sys_getpid() != pool_owner) return;

    for (struct dyad_slot *slot = pool; slot < pool + POOL_SLOTS; slot++) {
        if (!claim_slot(slot)) continue;
        if (slot->inode && slot->stub_id != stub->id) {
            release_slot(slot);
            continue;
        }
        if (still_ours(slot->fd, slot->inode)) {
            *connection = (struct dyad_connection){slot->fd, slot->inode, slot, true};
            return;
        }
        slot->inode = 0;
        slot->stub_id = stub->id;
        connection->slot = slot;
        break;
    }
    reap_abandoned_slots();
}

/* Programs count on getting the lowest free number, and shells use those up to
 * 255. A number far higher would make every fork copy a large table. */
int dyad_move_high(int fd) {
    struct rlimit limit = {0};
    SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    rlim_t top = limit.rlim_cur < 1024 ? limit.rlim_cur : 1024;
    int high = (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, top - top / 8);
    if (high < 0) return fd;
    SYS(close, fd);
    return high;
}

void dyad_pool_adopt(struct dyad_connection *connection, int fd) {
    connection->fd = dyad_move_high(fd);
    connection->inode = socket_inode(connection->fd);
    if (!connection->slot) return;
    connection->slot->fd = connection->fd;
    connection->slot->inode = connection->inode;
}

void dyad_pool_note_waiter(const struct dyad_connection *connection) {
    if (connection->slot)
        __atomic_store_n(&connection->slot->waiter, (int)SYS(gettid, 0), __ATOMIC_RELEASE);
}

void dyad_pool_disconnect(struct dyad_connection *connection) {
    if (still_ours(connection->fd, connection->inode)) {
        /* A child that has not yet run exec may hold the socket too. */
        SYS(shutdown, connection->fd, SHUT_RDWR);
        SYS(close, connection->fd);
    }
    if (connection->slot) connection->slot->inode = 0;
    *connection = (struct dyad_connection){.fd = -1, .slot = connection->slot};
}

void dyad_pool_return(struct dyad_connection *connection) {
    if (!connection->slot || !connection->reusable) dyad_pool_disconnect(connection);
    if (connection->slot) release_slot(connection->slot);
}

void dyad_stub_close(struct dyad_stub *stub) {
    if (sys_getpid() != pool_owner) return;
    for (struct dyad_slot *slot = pool; slot < pool + POOL_SLOTS; slot++) {
        if (!claim_slot(slot)) continue;
        if (slot->stub_id == stub->id) empty_slot(slot);
        else release_slot(slot);
    }
}
