//go:build ucx

package main

import (
	"dyad/dtl"
	"dyad/dtl/ucx"
)

func ucxBackends() []dtl.Backend { return []dtl.Backend{ucx.Backend()} }
