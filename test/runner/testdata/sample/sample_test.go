// Package sample has a test for each way to end.
package sample

import (
	"os"
	"testing"
)

func TestPasses(t *testing.T) { t.Log("chatter") }

func TestFails(t *testing.T) { t.Error("wrong bytes") }

func TestCrashes(t *testing.T) {
	t.Log("last words")
	os.Exit(3)
}

func TestIsHeavy(t *testing.T) { t.Skip("this takes minutes: set DYAD_TEST_HEAVY=1") }

func TestLacksAProgram(t *testing.T) {
	t.Run("inner", func(t *testing.T) {
		t.Log("set DYAD_TEST_HEAVY=1 is not the reason")
		t.Skip("awk is not installed")
	})
}

func TestSaysNothing(t *testing.T) { t.SkipNow() }
