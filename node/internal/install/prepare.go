//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/network"
)

const (
	kubeletEnvironment = host.RunDir + "/kubelet.env"
	addressVariable    = "MOORING_NODE_IP"
	// podResolvConf is a link to the file that suits this boot.
	podResolvConf = host.RunDir + "/resolv.conf"

	conntrackMax = "/proc/sys/net/netfilter/nf_conntrack_max"
	// These are kube-proxy's own defaults. The managed proxy sets neither, since it exits if the kernel refuses.
	conntrackPerCore, conntrackMinimum = 32768, 131072
)

var modules = []string{"overlay", "br_netfilter", "nf_conntrack"}

// Prepare runs before each start of the kubelet. It sets up the kernel, and chooses the node's address and the pods' resolver.
func Prepare(ctx context.Context, m *machine.Machine) error {
	if err := prepareKernel(ctx, m.Root); err != nil {
		return err
	}
	if err := os.MkdirAll(m.Root.Path(host.RunDir), 0o755); err != nil {
		return err
	}
	resolvConf, _ := m.Root.PodResolvConf()
	if err := m.Root.Symlink(resolvConf, podResolvConf); err != nil {
		return err
	}
	addresses, err := chooseAddresses(ctx, m)
	if err != nil {
		return err
	}
	// A full disk must not keep the kubelet from starting, since it is the kubelet that frees it.
	_ = m.Record.SetAddress(addresses[0])
	return m.Root.Write(kubeletEnvironment, 0o644, strings.NewReader(addressLine(addresses)+"\n"))
}

func prepareKernel(ctx context.Context, root host.Root) error {
	for _, module := range modules {
		// It may be built in. Unlike modules-load.d, this also loads a module that is blacklisted.
		_, _ = host.Run(ctx, "modprobe", module)
	}
	// A machine that is itself a container may not write these two.
	_ = os.WriteFile(root.Path("/proc/sys/net/bridge/bridge-nf-call-iptables"), []byte("1"), 0)
	wanted := max(conntrackMinimum, conntrackPerCore*runtime.NumCPU())
	if current, err := strconv.Atoi(root.Read(conntrackMax)); err == nil && current < wanted {
		_ = os.WriteFile(root.Path(conntrackMax), []byte(strconv.Itoa(wanted)), 0)
	}
	// IPv6 forwarding is left to the CNI, since it stops a machine from taking router advertisements.
	return os.WriteFile(root.Path("/proc/sys/net/ipv4/ip_forward"), []byte("1"), 0)
}

func chooseAddresses(ctx context.Context, m *machine.Machine) ([]netip.Addr, error) {
	state, err := network.Read(ctx, m.Settings)
	if err != nil {
		return nil, err
	}
	addresses := state.Choose(m.Settings, m.Record.Address())
	if len(addresses) == 0 {
		return nil, errors.New("the machine has no address that leads to the cluster yet")
	}
	return addresses, nil
}

func addressLine(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, address := range addresses {
		texts[i] = address.String()
	}
	return fmt.Sprintf("%s=%s", addressVariable, strings.Join(texts, ","))
}

// NewAddresses returns the addresses that the node should have, if the kubelet was started with others. Otherwise it returns none.
func NewAddresses(ctx context.Context, m *machine.Machine) []netip.Addr {
	inUse := m.Root.Read(kubeletEnvironment)
	if inUse == "" {
		return nil
	}
	// While the link is down there is no address, and restarting the kubelet would only stop it.
	if addresses, err := chooseAddresses(ctx, m); err == nil && addressLine(addresses) != inUse {
		return addresses
	}
	return nil
}
