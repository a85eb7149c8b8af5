package vm_test

import (
	_ "embed"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/test/lab"
)

//go:embed inventory.sh
var inventoryScript string

// inventory holds the lines of inventory.sh.
type inventory []string

func (s *server) inventory(t *testing.T) inventory {
	t.Helper()
	// The list is long, so it is printed only if the script succeeds.
	return strings.Split(s.sh(t, `list=$(bash -c "$1" inventory.sh "$2"); echo "$list"`, inventoryScript, lab.VMToolsDir), "\n")
}

// expectPlain fails the test unless the server is as it was before the join, apart from the given kinds of thing.
func (s *server) expectPlain(t *testing.T, apartFrom ...string) {
	t.Helper()
	before, now := s.plain.without(apartFrom), s.inventory(t).without(apartFrom)
	if left := now.Difference(before); left.Len() > 0 {
		t.Errorf("left behind:\n%s", strings.Join(sets.List(left), "\n"))
	}
	if lost := before.Difference(now); lost.Len() > 0 {
		t.Errorf("lost or changed:\n%s", strings.Join(sets.List(lost), "\n"))
	}
}

func (i inventory) without(kinds []string) sets.Set[string] {
	return sets.New(slices.DeleteFunc(slices.Clone(i), func(line string) bool {
		kind, _, _ := strings.Cut(line, ":")
		return slices.Contains(kinds, kind)
	})...)
}
