//go:build !margo

package main

import "dyad/dtl"

func margoBackends() []dtl.Backend { return nil }
