package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/internal/kernel"
)

// cni is a network plugin that can replace kube-proxy.
type cni struct {
	name facts.ProxyName
	mode facts.Mode
	// serves looks for the links, routes or files that the plugin creates only when it proxies Services.
	serves    func(*detector) bool
	installed func(*detector) bool
	// ports are those of the plugin's node agent. A listener on one of them shows that it is running.
	ports []uint16
}

const (
	// Cilium pins its socket programs under ciliumLinks. It attaches post_bind, which protects NodePorts, only
	// when it replaces kube-proxy. The connect program can be attached without that.
	ciliumLinks   = "sys/fs/bpf/cilium/socketlb/links/cgroup/"
	ciliumHost    = "cilium_host"
	antreaGateway = "antrea-gw0"
)

var cnis = []cni{
	{
		name: facts.Cilium, mode: facts.ModeEBPF, ports: []uint16{9879},
		serves: func(d *detector) bool {
			// Check the link first, so that an unreadable /sys/fs/bpf is an error only on hosts that have Cilium.
			return d.link(ciliumHost) && d.file(ciliumLinks+"cil_sock4_post_bind", ciliumLinks+"cil_sock6_post_bind")
		},
		installed: func(d *detector) bool { return d.link(ciliumHost, "cilium_net") },
	},
	{
		name: facts.Calico, mode: facts.ModeEBPF, ports: []uint16{9099},
		serves:    func(d *detector) bool { return d.link("bpfin.cali", "bpfout.cali") },
		installed: func(d *detector) bool { return d.link("vxlan.calico") || d.linkWithPrefix("cali") },
	},
	{
		name: facts.KubeRouter, mode: facts.ModeIPVS, ports: []uint16{20244},
		serves:    func(d *detector) bool { return d.link("kube-dummy-if") },
		installed: func(d *detector) bool { return d.rules.KubeRouterChain || d.link("kube-bridge") },
	},
	{
		name: facts.Antrea, ports: []uint16{10350},
		serves:    func(d *detector) bool { return d.route("169.254.0.253", "fc01::aabb:ccdd:eeff") },
		installed: func(d *detector) bool { return d.link(antreaGateway) },
	},
	{
		name: facts.OVN, ports: []uint16{9410, 29103},
		serves:    func(d *detector) bool { return d.rules.OVNTable },
		installed: func(d *detector) bool { return d.link("br-int") && !d.link(antreaGateway) }, // Antrea has a br-int too
	},
}

func findCNIs(k *kernel.Kernel, root hostfs.Root, rules kernel.Rules, listeners []kernel.Listener) ([]facts.Proxy, error) {
	var found []facts.Proxy
	d := &detector{kernel: k, root: root, rules: rules}
	for _, c := range cnis {
		runs := slices.ContainsFunc(listeners, func(l kernel.Listener) bool { return l.UID == 0 && slices.Contains(c.ports, l.Addr.Port()) })
		switch serves := c.serves(d); {
		case serves && runs:
			found = append(found, facts.Proxy{Name: c.name, Mode: c.mode, State: facts.Live})
		case serves:
			found = append(found, facts.Proxy{Name: c.name, Mode: c.mode, State: facts.Stale})
		case c.installed(d):
			found = append(found, facts.Proxy{Name: c.name, State: facts.Installed})
		}
	}
	return found, d.err
}

// detector looks for network links, routes and files. Each method reports whether any of its arguments exists,
// and the first error is kept in err.
type detector struct {
	kernel *kernel.Kernel
	root   hostfs.Root
	rules  kernel.Rules
	err    error
}

func (d *detector) anyOf(names []string, has func(string) (bool, error)) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		found, err := has(name)
		if d.err == nil {
			d.err = err
		}
		return found
	})
}

func (d *detector) link(names ...string) bool { return d.anyOf(names, d.kernel.HasLink) }

func (d *detector) linkWithPrefix(prefixes ...string) bool {
	return d.anyOf(prefixes, d.kernel.HasLinkWithPrefix)
}

func (d *detector) route(ips ...string) bool {
	return d.anyOf(ips, func(ip string) (bool, error) { return d.kernel.HasHostRoute(netip.MustParseAddr(ip)) })
}

func (d *detector) file(names ...string) bool {
	return d.anyOf(names, func(name string) (bool, error) {
		_, err := d.root.Stat(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, fmt.Errorf("cannot look for %s: %w", name, err)
		}
		return err == nil, nil
	})
}
