//go:build margo

package main

import (
	"dyad/dtl"
	"dyad/dtl/margo"
)

func margoBackends() []dtl.Backend { return []dtl.Backend{margo.Backend()} }
