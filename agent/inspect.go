// Package agent reports a host's cloud, Service proxies, labels and ClusterIP checks in an annotation on its
// Node. The coordinator makes all decisions from those facts.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/mooring-dev/mooring/agent/internal/cloud"
	"github.com/mooring-dev/mooring/agent/internal/labels"
	"github.com/mooring-dev/mooring/agent/internal/proxy"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
)

// Inspect collects the facts once, from the files under hostRoot and the caller's network namespace. Whatever
// it cannot read is reported as unknown, with a warning.
func Inspect(ctx context.Context, hostRoot string) *facts.Facts {
	root := hostfs.Root(hostRoot)
	var (
		found   findings
		sources sync.WaitGroup
	)
	sources.Go(func() { found.bootID, found.bootErr = readBootID(root) })
	sources.Go(func() { found.cloud = cloud.Reader(root)() })
	sources.Go(func() { found.labels = labels.Reader(root)() })
	sources.Go(func() {
		inspector := proxy.NewInspector(root, nil)
		defer inspector.Close()
		found.proxies.Report, found.proxies.err = inspector.Inspect(ctx)
	})
	sources.Wait()
	return found.document()
}

// CopyCloud writes into a folder the few fields of cloud-init's instance data that name the cloud. The agent's
// pod mounts that folder in place of /run/cloud-init, which also holds the user data.
func CopyCloud(ctx context.Context, hostRoot, folder string) error {
	return cloud.CopyInstanceData(ctx, hostfs.Root(hostRoot), folder)
}

func readBootID(root hostfs.Root) (string, error) {
	const name = "proc/sys/kernel/random/boot_id"
	data, err := hostfs.WithTimeout(hostfs.Timeout, func() ([]byte, error) {
		data, err := root.Read(name, 1<<10)
		if errors.Is(err, fs.ErrNotExist) {
			return hostfs.Root("/").Read(name, 1<<10) // a container has the same boot ID as its host
		}
		return data, err
	})()
	id := strings.TrimSpace(string(data))
	if err == nil && id == "" {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return id, nil
}
