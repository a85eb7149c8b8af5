//go:build linux

package containerd

import (
	"strings"
	"testing"
)

func TestOnlyTheKubeletsShimsAreKilled(t *testing.T) {
	config := Config{Socket: "/run/containerd/containerd.sock"}
	for line, want := range map[string]bool{
		"/usr/local/bin/containerd-shim-runc-v2 -namespace k8s.io -id 1e99 -address /run/containerd/containerd.sock": true,
		"containerd-shim-runsc-v1 -namespace k8s.io -address /run/containerd/containerd.sock -debug":                 true,
		"/usr/bin/containerd-shim-runc-v2 -namespace moby -id 1e99 -address /run/containerd/containerd.sock":         false,
		"/usr/bin/containerd-shim-runc-v2 -namespace k8s.io -id 1e99 -address /run/k3s/containerd/containerd.sock":   false,
		"ctr -namespace k8s.io -address /run/containerd/containerd.sock events":                                      false,
	} {
		if got := config.isKubeletShim(strings.ReplaceAll(line+" ", " ", "\x00")); got != want {
			t.Errorf("%s: got %t", line, got)
		}
	}
}
