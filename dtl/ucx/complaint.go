//go:build ucx

package ucx

/*
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

#include "../internal/rma/logbudget.h"

static __thread char complaint[256];

static ucs_log_func_rc_t on_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                                const ucs_log_component_config_t *component, const char *format, va_list args) {
	if (level <= UCS_LOG_LEVEL_ERROR && !complaint[0]) {
		va_list again;
		va_copy(again, args);
		vsnprintf(complaint, sizeof complaint, format, again);
		va_end(again);
	}
	// Whoever sets a level wants every line.
	if (level == UCS_LOG_LEVEL_FATAL || getenv("UCX_LOG_LEVEL") || may_log("UCX"))
		ucs_log_default_handler(file, line, function, level, component, format, args);
	return UCS_LOG_FUNC_RC_STOP;
}

// Mercury takes UCX's log as it loads, and drops it. The last handler goes first.
__attribute__((constructor)) static void take_log(void) { ucs_log_push_handler(on_log); }

static char *first_complaint(void) { return complaint; }
*/
import "C"

import (
	"fmt"
	"runtime"
)

// explained adds to step's error the first one that UCX logged meanwhile, since
// a status such as "Invalid parameter" names nothing.
func explained(step func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	*C.first_complaint() = 0
	err := step()
	if complaint := C.GoString(C.first_complaint()); err != nil && complaint != "" {
		return fmt.Errorf("%w; UCX says: %s", err, complaint)
	}
	return err
}
