// Package bench measures Mooring on real parts, each figure beside its floor. See docs/performance.md.
package bench

import (
	"os"
	"testing"

	"github.com/mooring-dev/mooring/test/lab"
)

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.Options{Mooring: true}))
}
