package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/process"
)

func (v *VM) mac() string         { return fmt.Sprintf("52:54:00:00:00:%02x", v.slot) }
func (v *VM) gateway() netip.Addr { return v.subnet.Addr().Next() }

// dhcpComponent leases the VM its current address. As a DNS server it knows no name, and asks nobody.
func (v *VM) dhcpComponent() *Component {
	return &Component{Name: "dnsmasq for " + v.Name, LogPath: v.path("dhcp.log"), Argv: []string{
		"dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--leasefile-ro",
		"--interface=" + v.link(), "--except-interface=lo", "--bind-interfaces", "--no-resolv", "--no-hosts", "--local=/#/",
		"--dhcp-authoritative", fmt.Sprintf("--dhcp-range=%s,static", v.subnet.Addr()), fmt.Sprintf("--dhcp-host=%s,%s,1h", v.mac(), v.IP),
		// The VM renews and rebinds after so many seconds. systemd-networkd hears a refusal, which is broadcast, only while it rebinds.
		"--dhcp-option=option:T1,20", "--dhcp-option=option:T2,30",
	}}
}

func (v *VM) connect(ctx context.Context) error {
	script := fmt.Sprintf("tuntap add %[1]s mode tap\naddress add %s/%d dev %[1]s\nlink set %[1]s up\n", v.link(), v.gateway(), v.subnet.Bits())
	if err := process.Feed(exec.CommandContext(ctx, "ip", "-batch", "-"), script); err != nil {
		return err
	}
	if v.behindNAT {
		// The router's own connections still pass, because the test needs ssh.
		if err := nft(ctx, fmt.Sprintf(`table ip %[1]s {
			chain forward { type filter hook forward priority filter; oifname %[1]s ct state new drop; }
			chain postrouting { type nat hook postrouting priority srcnat; iifname %[1]s snat to 198.51.100.%d fully-random; }
		}`, v.link(), v.slot)); err != nil {
			return err
		}
	}
	return v.lease(ctx)
}

// lease offers the VM its address, and routes its pods there, as the cluster's CNI would.
func (v *VM) lease(ctx context.Context) error {
	v.dhcp.Kill()
	v.dhcp = v.dhcpComponent()
	v.dhcp.Probe = func(ctx context.Context) error {
		return process.Accepts(ctx, "tcp", netip.AddrPortFrom(v.gateway(), 53).String())
	}
	route := exec.CommandContext(ctx, "ip", "route", "replace", v.PodCIDRs[0], "via", v.IP.String(), "dev", v.link())
	if v.behindNAT {
		route = exec.CommandContext(ctx, "ip", "route", "replace", fmt.Sprint("198.51.100.", v.slot), "dev", v.link())
	}
	return errors.Join(v.dhcp.Start(ctx), process.Run(route), v.publishSSHAddress("root"))
}

func (v *VM) disconnect(ctx context.Context) error {
	v.dhcp.Kill()
	return errors.Join(v.RestoreCluster(ctx), process.Run(exec.CommandContext(ctx, "ip", "link", "delete", v.link())))
}

// ChangeLease has the DHCP server refuse the VM's next renewal and offer another address, and waits until the VM
// answers there. Nothing is done on the VM.
func (v *VM) ChangeLease(ctx context.Context) error {
	v.lab.mu.Lock()
	address, err := v.lab.freeAddress(v.subnet, nil)
	if err == nil {
		v.IP = address
	}
	v.lab.mu.Unlock()
	if err != nil {
		return err
	}
	if err := v.lease(ctx); err != nil {
		return err
	}
	return expect.Wait(ctx, v.Name+" to take "+address.String(), func(ctx context.Context) error {
		_, err := v.Run(ctx, "true")
		return err
	})
}

// CutCluster drops what the VM sends to the API server, to a mirror and to other machines. DHCP and [VM.Run] still work.
func (v *VM) CutCluster(ctx context.Context) error {
	return nft(ctx, fmt.Sprintf("add element inet lab ssh_only { %q }", v.link()))
}

// RestoreCluster undoes CutCluster.
func (v *VM) RestoreCluster(ctx context.Context) error {
	return nft(ctx, fmt.Sprintf("add element inet lab ssh_only { %[1]q }; delete element inet lab ssh_only { %[1]q }", v.link()))
}
