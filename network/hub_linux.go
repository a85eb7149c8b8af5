package network

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/network/internal/rules"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

// HubOptions configure RunHub.
type HubOptions struct {
	Options
	// KeyFile holds the private key. PublicKey is the one that the coordinator publishes for this pod.
	KeyFile, PublicKey string
}

type hub struct {
	key    wgtypes.Key
	device wg.Device
	table  rules.Table
}

// RunHub forwards between the members until ctx ends. The standby does the same, and gets no packets.
func RunHub(ctx context.Context, opts HubOptions) error {
	key, err := readKey(opts.KeyFile)
	if err != nil {
		return err
	}
	if key.PublicKey().String() != opts.PublicKey {
		return fmt.Errorf("the Secret %s does not hold this pod's key. If that lasts, delete the Deployment of that name, and the coordinator makes both again", api.HubName)
	}
	h := &hub{key: key, device: wg.Device{Name: footprint.HubLink, Log: opts.Log}}
	defer h.device.Close()
	members, report := loadMembers(opts.Root, opts.Log), newReport("hub")

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { report.serve(ctx, opts.Listen, opts.Log); return nil })
	group.Go(func() error {
		_, client, err := dialCluster(ctx, opts.Options, api.HubName)
		if err == nil {
			members.follow(ctx, client, opts.Namespace)
		}
		return err
	})
	for running := true; running; running = members.changed.Wait(ctx, repairPeriod) {
		if list := members.current(); list != nil {
			members.save(list)
			err := h.apply(list)
			if report.ready.Store(err == nil); err != nil {
				opts.Log.Error("Cannot forward", "error", err)
			}
			report.observe(&h.device)
		}
	}
	return group.Wait()
}

func (h *hub) apply(list *podnet.List) error {
	config := wg.Config{PrivateKey: h.key, Port: podnet.HubPort}
	for _, m := range list.Members {
		if m.PublicKey != (podnet.Key{}) {
			config.Peers = append(config.Peers, wg.Peer{PublicKey: m.PublicKey, Ranges: []netip.Prefix{m.Block}})
		}
	}
	return inOrder(
		func() error { return h.table.Apply(rules.Hub(list)) },
		func() error { return h.device.Ensure(list.HubAddress()) },
		func() error { return h.device.SetRoutes([]netip.Prefix{list.Pool}, list.HubAddress()) },
		func() error { return h.device.Configure(config) })
}

// PrepareHub sets the sysctls of the hub's own network namespace, which only a privileged container may do.
func PrepareHub() error {
	return inOrder(enableForwarding,
		// A packet between two members leaves by the device that it came from, and that is no reason to redirect its sender.
		func() error { return os.WriteFile("/proc/sys/net/ipv4/conf/all/send_redirects", []byte("0"), 0) },
		func() error { return os.WriteFile("/proc/sys/net/ipv4/conf/default/send_redirects", []byte("0"), 0) })
}

func enableForwarding() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }

func readKey(file string) (wgtypes.Key, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return wgtypes.Key{}, err
	}
	return wgtypes.ParseKey(strings.TrimSpace(string(text)))
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
