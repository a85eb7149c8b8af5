//go:build linux

package reset

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/nodetest"
	"github.com/mooring-dev/mooring/node/internal/record"
	"github.com/mooring-dev/mooring/test/expect"
)

// The other steps of a reset stop units and delete rules, so only the end-to-end tests run them.
func TestOnlyWhatIsOursAndUnchangedIsRemoved(t *testing.T) {
	const cni, image = "/etc/cni/net.d/10-flannel.conflist", "/var/lib/containerd/blob"
	stubs := nodetest.New(t, nodetest.Files{"/systemctl": "#!/bin/sh\n"})
	t.Setenv("PATH", string(stubs)+":"+os.Getenv("PATH"))
	always := []string{cni, host.SysctlFile, host.SysctlFile + ".before-mooring", "/etc/modules-load.d/mooring.conf", host.KubeletConfig}
	for keepRuntime, also := range map[bool][]string{
		false: nil,
		true:  {"/etc/containerd/certs.d/_default/hosts.toml", containerd.ConfigFile, host.ContainerdUnit.File(), containerd.Program, image},
	} {
		root := nodetest.FirstFormat(t)
		rec, err := record.Open(root)
		expect.Must(t, err)
		expect.Must(t, rec.Begin())
		nodetest.Write(t, root, nodetest.Files{
			cni: "theirs", image: "image", host.SysctlFile: "edited", host.KubeletConfig: "edited", host.Kubelet + host.PartialSuffix: "half",
			record.Replaced + host.SysctlFile: "original", record.Replaced + "/etc/modules-load.d/mooring.conf": "original",
		})
		r := &resetter{Record: rec, run: nodetest.Run(0), keepRuntime: keepRuntime}
		expect.Must(t, r.removeFiles(t.Context()))

		left, want := map[string]bool{}, map[string]bool{}
		for _, name := range append(also, always...) {
			want[name] = true
		}
		expect.Must(t, filepath.WalkDir(string(root), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				left[strings.TrimPrefix(name, string(root))] = true
			}
			return err
		}))
		if diff := cmp.Diff(want, left); diff != "" || root.Read("/etc/modules-load.d/mooring.conf") != "original" || root.Read(host.SysctlFile) != "edited" {
			t.Errorf("keepRuntime=%t:\n%s", keepRuntime, diff)
		}
		for _, name := range []string{host.SysctlFile + ":", host.KubeletConfig} {
			if named := strings.Join(r.stays, "\n"); !strings.Contains(named, name) || !keepRuntime && !strings.Contains(named, cni) {
				t.Errorf("%s or %s is not named in:\n%s", name, cni, named)
			}
		}
	}
}
