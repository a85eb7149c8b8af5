// Package faults_test injects the faults that take minutes to be named, and those that reach every node.
package faults_test

import (
	"os"
	"testing"

	"github.com/mooring-dev/mooring/test/faults"
)

func TestMain(m *testing.M) { os.Exit(faults.Main(m)) }

func TestEachSlowFaultIsNamedAndClears(t *testing.T) { faults.Shared(t).Inject(t, faults.Slow, 2) }
