//go:build linux

package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/vishvananda/netns"

	"github.com/mooring-dev/mooring/node/internal/host"
)

const (
	// kubeletNamespace holds the kubelet's containers. Docker and nerdctl use others.
	kubeletNamespace = "k8s.io"
	// taskTimeout bounds a call that hangs when a container's process cannot be killed.
	taskTimeout = 30 * time.Second
)

func (c Config) ctr(ctx context.Context, namespace string, args ...string) (string, error) {
	return host.Run(ctx, "ctr", append([]string{"--address", c.Socket, "--namespace", namespace}, args...)...)
}

// Answers returns an error unless containerd is running.
func (c Config) Answers(ctx context.Context) error {
	_, err := c.ctr(ctx, kubeletNamespace, "version")
	return err
}

// Import loads an image archive for the kubelet.
func (c Config) Import(ctx context.Context, archive string) error {
	args := []string{"images", "import"}
	// A pinned image is safe from the kubelet's garbage collector. containerd 1.6 cannot pin.
	if help, _ := host.Run(ctx, "ctr", "images", "import", "--help"); strings.Contains(help, "--label") {
		args = append(args, "--label", "io.cri-containerd.pinned=pinned")
	}
	_, err := c.ctr(ctx, kubeletNamespace, append(args, archive)...)
	return err
}

// OtherNamespaces returns the namespaces, apart from the kubelet's, that hold anything.
func (c Config) OtherNamespaces(ctx context.Context) ([]string, error) {
	all, err := c.ctr(ctx, kubeletNamespace, "namespaces", "list", "--quiet")
	if err != nil {
		return nil, err
	}
	var used []string
	for _, namespace := range strings.Fields(all) {
		if namespace == kubeletNamespace {
			continue
		}
		for _, kind := range []string{"containers", "images", "content", "snapshots", "leases"} {
			listing, err := c.ctr(ctx, namespace, kind, "list")
			if err != nil {
				return nil, err
			}
			if strings.Contains(listing, "\n") { // the first line is the header
				used = append(used, namespace)
				break
			}
		}
	}
	return used, nil
}

// KillPods signals or deletes each of the kubelet's tasks. It returns an error until none is left.
func (c Config) KillPods(ctx context.Context) error {
	task := func(args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		return c.ctr(ctx, kubeletNamespace, append([]string{"tasks"}, args...)...)
	}
	listing, err := task("list")
	for line := range strings.Lines(listing) {
		columns := strings.Fields(line)
		if len(columns) < 3 || columns[0] == "TASK" {
			continue
		}
		// What fails here shows in the next listing.
		id, status := columns[0], columns[2]
		if status == "RUNNING" {
			// --all signals the cgroup, and misses the main process if systemd has moved it out. Then delete would hang.
			_, _ = task("kill", "--all", "--signal", "KILL", id)
			_, _ = task("kill", "--signal", "KILL", id)
		} else {
			_, _ = task("delete", "--force", id)
		}
		err = fmt.Errorf("the container %s is %s", id, status)
	}
	return err
}

// DeletePods deletes the kubelet's containers, whose tasks have ended, and their network namespaces.
func (c Config) DeletePods(ctx context.Context) error {
	ids, err := c.ctr(ctx, kubeletNamespace, "containers", "list", "--quiet")
	for _, id := range strings.Fields(ids) {
		var info struct {
			Spec struct {
				Linux struct{ Namespaces []struct{ Path string } }
			}
		}
		if text, err := c.ctr(ctx, kubeletNamespace, "containers", "info", id); err == nil {
			_ = json.Unmarshal([]byte(text), &info) // without it, the namespace stays until the next boot
		}
		for _, namespace := range info.Spec.Linux.Namespaces {
			if strings.HasPrefix(namespace.Path, "/var/run/netns/cni-") {
				_ = netns.DeleteNamed(path.Base(namespace.Path)) // it is gone if the pod had stopped
			}
		}
		_, failed := c.ctr(ctx, kubeletNamespace, "containers", "delete", id)
		err = errors.Join(err, failed)
	}
	return err
}
