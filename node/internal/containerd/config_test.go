//go:build linux

package containerd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mooring-dev/mooring/test/expect"
)

func TestOurConfigHasEachVersionsOwnLayout(t *testing.T) {
	for version, sections := range map[int][]string{
		2: {"[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc.options]", "sandbox_image = 'pause:1'"},
		3: {"[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]", "[plugins.'io.containerd.cri.v1.images'.pinned_images]"},
		4: {"[plugins.'io.containerd.cri.v1.images'.registry]"},
	} {
		text, err := render(version, Options{PauseImage: "pause:1"})
		expect.Must(t, err)
		for _, want := range append(sections, fmt.Sprintf("version = %d\nimports = ['/etc/containerd/conf.d/*.toml']", version)) {
			if !strings.Contains(string(text), want) || strings.Contains(string(text), "''") {
				t.Errorf("no %q, or an empty value that hides a default, in:\n%s", want, text)
			}
		}
	}
}

func TestTheDefaultRuntimeDecidesTheCgroupDriver(t *testing.T) {
	got, err := parse(`version = 4
[grpc]
address = '/run/stale.sock'
[plugins.'io.containerd.server.v1.grpc']
address = '/run/k8s/containerd.sock'
[plugins.'io.containerd.cri.v1.images']
pinned_images = {sandbox = 'pause:1'}
registry = {config_path = '/etc/certs.d:/etc/docker/certs.d'}
[plugins.'io.containerd.cri.v1.runtime'.containerd]
default_runtime_name = 'nvidia'
runtimes = {runc = {options = {SystemdCgroup = false}}, nvidia = {options = {SystemdCgroup = true}}}`)
	expect.Must(t, err)
	want := Config{Socket: "/run/k8s/containerd.sock", SystemdCgroup: true, PauseImage: "pause:1", HostsDir: "/etc/certs.d", CNIDirs: []string{CNIDir}, CNIConfDir: "/etc/cni/net.d"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
