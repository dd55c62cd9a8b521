/* Finds the functions that ours stand in front of. */
#include <dlfcn.h>

#include "preload.h"

extern struct next __start_dyad_next[] __attribute__((visibility("hidden")));
extern struct next __stop_dyad_next[] __attribute__((visibility("hidden")));

long missing_function(void) { return fail(ENOSYS); }

void *look_up_next(struct next *next) {
    int saved = errno;
    /* Which version dlsym gives depends on the glibc. dlvsym alone would pass
     * over a library behind us, such as a profiler, that has no versions. */
    void *function = dlsym(RTLD_NEXT, next->name);
    if (next->version && function == dlvsym(RTLD_NEXT, next->name, next->other_version)) {
        void *wanted = dlvsym(RTLD_NEXT, next->name, next->version);
        if (wanted) function = wanted;
    }
    if (!function || next->version) dlerror();
    if (!function) function = missing_function;
    atomic_store_explicit(&next->function, function, memory_order_relaxed);
    errno = saved;
    return function;
}

void look_up_all_next(void) {
    for (struct next *next = __start_dyad_next; next < __stop_dyad_next; next++)
        if (!next->function) look_up_next(next);
}
