/* A thread's whole life, for cancelling without Python on its stack. */
#include <fcntl.h>

void *open_in_thread(void *path) { return (void *)(long)open(path, O_RDONLY); }
