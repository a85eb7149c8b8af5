// Package faults_test checks that Mooring raises an alarm for each fault, and none without one.
// It has a lab of its own, because the Services to check are a setting of the whole cluster.
package faults_test

import (
	"os"
	"testing"

	"github.com/mooring-dev/mooring/test/faults"
)

func TestMain(m *testing.M) { os.Exit(faults.Main(m)) }

func TestEachFaultIsNamedAndClears(t *testing.T) { faults.Shared(t).Inject(t, faults.Quick, 6) }
