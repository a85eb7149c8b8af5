// Package cni installs the upstream CNI plugins on an outside node, with the config that gives its pods the node's block.
package cni

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

// The record of the pods' addresses is under /run, so those of pods that a power cut ended are free again.
// Each pod has a routed veth, which needs neither br_netfilter nor hairpin mode.
const configFormat = `{
  "cniVersion": "1.0.0",
  "name": "mooring",
  "plugins": [
    {
      "type": "%[1]sptp",
      "mtu": %[2]d,
      "ipam": {"type": "%[1]shost-local", "dataDir": "%[3]s/ipam", "ranges": [[{"subnet": "%[4]s"}]], "routes": [{"dst": "0.0.0.0/0"}]}
    },
    {"type": "%[1]sportmap", "capabilities": {"portMappings": true}}
  ]
}
`

// Installer writes under a host's root.
type Installer struct {
	Root string
	// Source is the folder of the plugins in the image.
	Source string

	// compared is set once the host's plugins are known to be the image's.
	compared bool
}

// Installed reports whether the host has our config.
func (i *Installer) Installed() bool { return exists(filepath.Join(i.Root, footprint.ConfigFile)) }

// Foreign returns the path of another CNI's config that the runtime would use in place of ours, or "".
// A runtime takes the first by name, so before ours is there any other counts.
func (i *Installer) Foreign() string {
	entries, _ := os.ReadDir(filepath.Join(i.Root, footprint.ConfigDir)) // without the folder there is none
	for _, entry := range entries {
		switch name := path.Join(footprint.ConfigDir, entry.Name()); {
		case name == footprint.ConfigFile:
			return ""
		case !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, path.Ext(name)):
			return name
		}
	}
	return ""
}

// Install writes the plugins and then the config, each only if it differs.
func (i *Installer) Install(block netip.Prefix) error {
	for _, name := range footprint.Plugins {
		target := filepath.Join(i.Root, footprint.PluginDir, footprint.PluginPrefix+name)
		if i.compared && exists(target) {
			continue
		}
		program, err := os.ReadFile(filepath.Join(i.Source, name))
		if err == nil {
			err = write(target, program, 0o755)
		}
		if err != nil {
			return fmt.Errorf("install the CNI plugin %s: %w", name, err)
		}
	}
	i.compared = true
	return write(filepath.Join(i.Root, footprint.ConfigFile), fmt.Appendf(nil, configFormat, footprint.PluginPrefix, wg.MTU, footprint.RunDir, block), 0o644)
}

func write(name string, content []byte, mode os.FileMode) error {
	if present, err := os.ReadFile(name); err == nil && bytes.Equal(present, content) {
		return nil
	}
	return renameio.WriteFile(name, content, mode, renameio.WithTempDir(filepath.Dir(name)))
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}
