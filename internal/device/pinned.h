#ifndef DYAD_DEVICE_PINNED_H
#define DYAD_DEVICE_PINNED_H

#include "driver.h"
#include "pipeline.h"

/* Returns the pipeline of a context, which must be current, or NULL with a fault.
 * The first call pins its buffers, which last as long as the context. */
__attribute__((visibility("hidden"))) struct dyad_pipeline *
dyad_pinned_pipeline(const struct dyad_driver *driver, cu_context context, struct dyad_fault *fault);

#endif
