package cni_test

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/network/internal/cni"
	"github.com/mooring-dev/mooring/test/expect"
)

// A plugin is several times the size of the daemon's heap, and Go is slow to give such a buffer back to the kernel.
func TestInstallHoldsNoPluginInMemory(t *testing.T) {
	const pluginBytes = 4 << 20
	root, source := t.TempDir(), t.TempDir()
	for _, dir := range []string{footprint.PluginDir, footprint.ConfigDir} {
		expect.Must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	installed := filepath.Join(root, footprint.PluginDir, footprint.PluginPrefix+footprint.Plugins[0])

	var last os.FileInfo
	for _, start := range []struct {
		name     string
		release  byte
		replaces bool
	}{{"the first start", 1, true}, {"a restart", 1, false}, {"an upgrade", 2, true}} {
		program := append(make([]byte, pluginBytes), start.release)
		for _, name := range footprint.Plugins {
			expect.Must(t, os.WriteFile(filepath.Join(source, name), program, 0o600))
		}

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		expect.Must(t, (&cni.Installer{Root: root, Source: source}).Install(netip.MustParsePrefix("10.200.0.0/26")))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > pluginBytes/4 {
			t.Errorf("%s allocates %d bytes", start.name, allocated)
		}

		got, err := os.ReadFile(installed)
		expect.Must(t, err)
		file, err := os.Stat(installed)
		expect.Must(t, err)
		if replaced := !os.SameFile(file, last); !bytes.Equal(got, program) || file.Mode()&0o100 == 0 || replaced != start.replaces {
			t.Errorf("%s leaves a plugin of %d bytes, with the mode %v; replaced: %t", start.name, len(got), file.Mode(), replaced)
		}
		last = file
	}
}
