package network

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/internal/connect"
	"github.com/mooring-dev/mooring/internal/nodeclient"
	"github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/internal/wake"
)

// repairPeriod is how often the devices, routes and rules are compared with the list, in case another program has changed them.
const repairPeriod = 10 * time.Second

// Options are what the daemon and the hub have in common.
type Options struct {
	// Namespace holds the member list, and StateDir is where the ConfigMap mooring-state is mounted.
	Namespace, StateDir string
	// Kubeconfig is empty in a pod.
	Kubeconfig string
	// Root is the folder under which the host's files are. The hub keeps only the last member list there.
	Root string
	// Listen is the address of /metrics and /readyz.
	Listen string
	Log    *slog.Logger
}

// members supplies the last member list that could be read. It starts from a file, so the data path comes up while the API server is away.
type members struct {
	file    string
	log     *slog.Logger
	list    atomic.Pointer[podnet.List]
	changed wake.Signal
	// saved is the list that the file holds.
	saved *podnet.List
}

func loadMembers(dir string, log *slog.Logger) *members {
	m := &members{file: filepath.Join(dir, podnet.MembersKey), log: log, changed: wake.NewSignal()}
	if text, err := os.ReadFile(m.file); err == nil {
		m.saved, _ = podnet.ParseList(string(text)) // without it, the API server's is awaited
		m.list.Store(m.saved)
	}
	return m
}

// current returns the list, or nil before the first.
func (m *members) current() *podnet.List { return m.list.Load() }

// save keeps a list for the next start.
func (m *members) save(list *podnet.List) {
	if list == m.saved {
		return
	}
	if err := renameio.WriteFile(m.file, []byte(list.Encode()), 0o600, renameio.WithTempDir(filepath.Dir(m.file))); err != nil {
		m.log.Warn("Cannot save the member list", "error", err)
	}
	m.saved = list
}

// follow watches the list until ctx ends. One that is deleted or unreadable changes nothing.
func (m *members) follow(ctx context.Context, client *nodeclient.Client, namespace string) {
	updated := wake.NewSignal()
	stored := client.ConfigMap(namespace, api.NetworkName, updated.Raise)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { stored.Run(ctx) })
	for updated.Wait(ctx, time.Hour) {
		cm := stored.Get(namespace, api.NetworkName)
		if cm == nil {
			continue
		}
		if list, err := podnet.ParseList(cm.Data[podnet.MembersKey]); err != nil {
			m.log.Warn("Keeping the last member list", "error", err)
		} else if list.Pool.IsValid() {
			m.list.Store(list)
			m.changed.Raise()
		}
	}
}

// dialCluster waits until some address of the API server answers.
func dialCluster(ctx context.Context, opts Options, program string) (*connect.Connection, *nodeclient.Client, error) {
	conn, err := connect.Open(ctx, connect.Options{Kubeconfig: opts.Kubeconfig, StateDir: opts.StateDir, PreferInCluster: program == api.HubName, Log: opts.Log})
	if err != nil {
		return nil, nil, err
	}
	config := conn.Config()
	config.UserAgent = program + "/" + version.String()
	client, err := nodeclient.NewClient(config)
	return conn, client, err
}
