//go:build !ucx

package main

import "dyad/dtl"

func ucxBackends() []dtl.Backend { return nil }
