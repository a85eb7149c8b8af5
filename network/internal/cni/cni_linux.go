// Package cni installs the upstream CNI plugins on an outside node, with the config that gives its pods the node's block.
package cni

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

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
		if err := copyProgram(filepath.Join(i.Source, name), target); err != nil {
			return fmt.Errorf("install the CNI plugin %s: %w", name, err)
		}
	}
	i.compared = true
	config := fmt.Sprintf(configFormat, footprint.PluginPrefix, wg.MTU, footprint.RunDir, block)
	return write(filepath.Join(i.Root, footprint.ConfigFile), strings.NewReader(config), 0o644)
}

func copyProgram(source, target string) error {
	program, err := os.Open(source)
	if err != nil {
		return err
	}
	defer program.Close()
	return write(target, program, 0o755)
}

// write streams the content, because one plugin is larger than the rest of the daemon's heap.
func write(name string, content io.ReadSeeker, mode os.FileMode) error {
	if holds(name, content) {
		return nil
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(name, renameio.WithPermissions(mode), renameio.WithExistingPermissions(), renameio.WithTempDir(filepath.Dir(name)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// holds reports whether the file can be read, and has this content.
func holds(name string, content io.Reader) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	present, wanted := sha256.New(), sha256.New()
	_, presentErr := io.Copy(present, file)
	_, wantedErr := io.Copy(wanted, content)
	return presentErr == nil && wantedErr == nil && bytes.Equal(present.Sum(nil), wanted.Sum(nil))
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}
