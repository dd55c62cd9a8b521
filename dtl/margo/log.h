/* What Margo and Mercury print. */
#ifndef DYAD_MARGO_LOG_H
#define DYAD_MARGO_LOG_H

enum { REASON_MAX = 256 };

/* Returns the logger to give to each instance. */
const struct margo_logger *take_log(void);
/* Until it is called with null, this thread's first line goes into the empty
 * string of REASON_MAX bytes, and none to the log. */
void keep_reason(char *into);

#endif
