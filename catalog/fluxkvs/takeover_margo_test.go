//go:build flux && margo

package fluxkvs

import "dyad/dtl/margo"

func init() { libraries = append(libraries, margo.Backend()) }
