package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/mooring-dev/mooring/internal/kernel"
)

const routeLocalnet = "/proc/sys/net/ipv4/conf/all/route_localnet"

var setsRouteLocalnet = regexp.MustCompile(`(?m)^\s*-?net.ipv4.conf.all.route_localnet\s*=\s*1`)

// RemoveKubernetesRules removes what kube-proxy and the kubelet have put in the kernel, and nobody else's rules.
// Both must have stopped. It returns a sentence for each thing that it had to leave, also beside an error.
func RemoveKubernetesRules(ctx context.Context) (left []string, err error) {
	purged, err := kernel.Purge(ctx)
	if purged.LoopbackGuard {
		err = errors.Join(err, closeLoopback("/"))
	}
	return purged.Left, err
}

// closeLoopback undoes a sysctl that kube-proxy sets for NodePorts on 127.0.0.1. Without Kubernetes' rules it would
// let neighbours reach whatever listens there. A machine that sets it for itself keeps it.
func closeLoopback(root string) error {
	files, _ := filepath.Glob(filepath.Join(root, "etc/sysctl.d/*.conf")) // the pattern is valid
	wanted := slices.ContainsFunc(append(files, filepath.Join(root, "etc/sysctl.conf")), func(file string) bool {
		content, _ := os.ReadFile(file) // an unreadable file sets nothing
		return setsRouteLocalnet.Match(content)
	})
	if now, _ := os.ReadFile(routeLocalnet); wanted || string(now) == "0\n" {
		return nil
	}
	if err := os.WriteFile(routeLocalnet, []byte("0"), 0); err != nil {
		return fmt.Errorf("cannot switch off route_localnet, which kube-proxy had switched on: %w", err)
	}
	return nil
}
