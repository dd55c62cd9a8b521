//go:build flux && ucx

package fluxkvs

import "dyad/dtl/ucx"

func init() { libraries = append(libraries, ucx.Backend()) }
