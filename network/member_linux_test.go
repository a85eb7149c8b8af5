package network

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/test/expect"
)

// A daemon runs on for a moment after its node has left, and has then been dropped from the list.
func TestOnlyAMemberGetsAKey(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, footprint.RunDir)
	expect.Must(t, os.MkdirAll(dir, 0o700))
	m := newMember(DaemonOptions{Options: Options{Root: root}, NodeName: "till"}, newReport("network"))
	for files, list := range []*podnet.List{{}, {Members: []podnet.Member{{Name: "till"}}}} {
		facts := m.step(t.Context(), list)
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != files || (facts.PublicKey != podnet.Key{}) != (files == 1) {
			t.Errorf("with the members %v, the files are %v (%v), and the facts %+v", list.Members, entries, err, facts)
		}
	}
}
