/* Finds the functions that ours stand in front of. */
#include <dlfcn.h>

#include "preload.h"

extern struct next __start_dyad_next[] __attribute__((visibility("hidden")));
extern struct next __stop_dyad_next[] __attribute__((visibility("hidden")));

static long missing_function(void) { return fail(ENOSYS); }

void *look_up_next(struct next *next) {
    int saved = errno;
    void *function = dlsym(RTLD_NEXT, next->name);
    if (!function) {
        dlerror();
        function = missing_function;
    }
    atomic_store_explicit(&next->function, function, memory_order_relaxed);
    errno = saved;
    return function;
}

void look_up_all_next(void) {
    for (struct next *next = __start_dyad_next; next < __stop_dyad_next; next++)
        if (!next->function) look_up_next(next);
}
