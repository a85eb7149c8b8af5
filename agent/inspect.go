// Package agent reports what a host is, and who proxies its Services, in an
// annotation on its Node. It decides nothing: the coordinator does.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"github.com/mooring-dev/mooring/agent/internal/cloud"
	"github.com/mooring-dev/mooring/agent/internal/hostfs"
	"github.com/mooring-dev/mooring/agent/internal/labels"
	"github.com/mooring-dev/mooring/agent/internal/proxy"
	"github.com/mooring-dev/mooring/api/facts"
)

// Inspect looks once at the files under hostRoot and at the caller's network
// namespace. What it cannot read is unknown, with a warning.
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

func readBootID(root hostfs.Root) (string, error) {
	const name = "proc/sys/kernel/random/boot_id"
	data, err := hostfs.WithTimeout(hostfs.Timeout, func() ([]byte, error) {
		data, err := root.Read(name, 1<<10)
		if errors.Is(err, fs.ErrNotExist) {
			return hostfs.Root("/").Read(name, 1<<10) // a container sees the same one as its kubelet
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
