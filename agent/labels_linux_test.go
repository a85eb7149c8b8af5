package agent_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestABadLineRemovesNoLabel(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		write := func(content string) { hosttest.Write(t, f.root, "etc/mooring/labels.d/host", content) }
		await := func(warning string, want map[string]string) {
			t.Helper()
			f.await(fmt.Sprintf("the labels %v, and the warning %s", want, warning), func(got *facts.Facts) bool {
				return maps.Equal(got.Labels, want) &&
					slices.ContainsFunc(got.Warnings, func(w facts.Warning) bool { return strings.Contains(w.Message, warning) })
			})
		}
		write("rack=r7\nzone=a\nold=1\n")
		stop := f.startAgent()
		f.await("three labels", func(got *facts.Facts) bool { return len(got.Labels) == 3 })

		t.Log("One edit spoils a line, changes another and deletes a third.")
		write("rack r7\nzone=b\n")
		await("host:1", map[string]string{"rack": "r7", "zone": "b"})

		t.Log("The label outlasts a restart of the agent.")
		stop()
		write("zone=c\nrack=r 7\n")
		stop = f.startAgent()
		await("host:2", map[string]string{"rack": "r7", "zone": "c"})

		t.Log("It also outlasts a file that cannot be read.")
		write("\x00")
		await("NUL", nil)
		write("zone=c\n\n\n=r7\n")
		await("host:4", map[string]string{"rack": "r7", "zone": "c"})

		t.Log("Without its facts, the agent goes by what was synced to the Node.")
		stop()
		f.patchNode(fmt.Sprintf(`{"metadata": {"labels": {"rack": "r7", "theirs": "x"}, "annotations": {%q: null, %q: %q}}}`,
			api.AnnotationFacts, api.AnnotationOwnedLabels, api.Ownership{Synced: []string{"rack"}}.Encode()))
		write("zone=c\n\nra ck=r7\n")
		f.startAgent()
		await("host:3", map[string]string{"rack": "r7", "zone": "c"})

		t.Log("Deleting the bad line removes the label.")
		write("zone=c\n")
		f.await("one label", func(got *facts.Facts) bool { return len(got.Labels) == 1 })
	})
}
