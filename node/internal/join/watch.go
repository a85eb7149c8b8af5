//go:build linux

package join

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/mooring-dev/mooring/internal/wake"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/install"
	"github.com/mooring-dev/mooring/node/internal/kube"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const (
	// watchInterval is how soon a run that was cut off is finished, and a missed change of address is seen.
	watchInterval = 30 * time.Second
	// settleDelay lets a DHCP client add its routes after it has added the address.
	settleDelay = 2 * time.Second
	// nodeInterval is how often the API server is asked whether the Node still exists. Each request costs the uplink a Node.
	nodeInterval = 5 * time.Minute
)

// Watch keeps a joined machine in the cluster until ctx ends. It restarts the kubelet when the node's address
// changes or its Node is gone, and finishes an upgrade that a power cut or a lost connection interrupted.
func Watch(ctx context.Context, run *progress.Run, root host.Root) error {
	updates := make(chan netlink.AddrUpdate, 64)
	if err := netlink.AddrSubscribe(updates, ctx.Done()); err != nil {
		return err
	}
	nodeChecked := time.Now()
	for {
		checkNode := time.Since(nodeChecked) >= nodeInterval
		if checkNode {
			nodeChecked = time.Now()
		}
		if err := reconcile(ctx, run, root, checkNode); err != nil && !errors.Is(err, record.ErrLocked) && ctx.Err() == nil {
			run.Linef("error: %s", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
		case _, open := <-updates:
			if !open {
				updates = nil // the kernel's queue overflowed, and the interval takes over
			}
			wake.Sleep(ctx, settleDelay)
			for len(updates) > 0 {
				<-updates
			}
		}
	}
}

func reconcile(ctx context.Context, run *progress.Run, root host.Root, checkNode bool) error {
	lock, err := record.Lock(root)
	if err != nil {
		return err
	}
	defer lock.Close()
	m, err := machine.Open(root, nil)
	if err != nil || !m.Record.HasCertificate() {
		return err
	}
	for _, unit := range []host.Unit{host.ContainerdUnit, host.KubeletUnit} {
		if m.Record.IsSet(record.Restart(unit)) {
			run.Linef("Restarting %s, which an interrupted run had changed.", unit)
			err = errors.Join(err, install.Start(ctx, m.Record, unit))
		}
	}
	if addresses := install.NewAddresses(ctx, m); len(addresses) > 0 {
		run.Linef("The node's address is now %s.", addresses[0])
		err = errors.Join(err, host.KubeletUnit.Do(ctx, "try-restart"))
	} else if checkNode && nodeIsGone(ctx, m) {
		run.Linef("The Node %s was deleted. Restarting the kubelet, which registers only when it starts.", m.Name)
		err = errors.Join(err, host.KubeletUnit.Do(ctx, "try-restart"))
	}
	return errors.Join(err, install.ConcludeTrial(ctx, run, m, install.TrialTimeout))
}

func nodeIsGone(ctx context.Context, m *machine.Machine) bool {
	_, err := m.AsNode().Node(ctx, m.Name)
	return kube.Code(err) == http.StatusNotFound
}
