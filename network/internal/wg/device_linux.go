// Package wg keeps a WireGuard device as it is asked for: the kernel's if it has WireGuard, and else wireguard-go's.
package wg

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/footprint"
)

// MTU leaves room for WireGuard's headers on any uplink that carries 1,340 bytes.
const MTU = 1280

// Device is one WireGuard device in the caller's network namespace.
type Device struct {
	Name string
	Log  *slog.Logger

	client *wgctrl.Client
	link   netlink.Link
	// userspace is nil unless this process serves the device.
	userspace *userspace
}

// Ensure makes the device unless it exists, and brings it up with this one address.
func (d *Device) Ensure(address netip.Addr) (err error) {
	if err := d.ensureLink(); err != nil {
		return fmt.Errorf("make the WireGuard device %s: %w", d.Name, err)
	}
	// A client finds the kernel's WireGuard only if that is loaded, which making a device does.
	if d.client == nil {
		if d.client, err = wgctrl.New(); err != nil {
			return err
		}
	}
	want := ipNet(netip.PrefixFrom(address, address.BitLen()))
	present, err := netlink.AddrList(d.link, netlink.FAMILY_V4)
	errs := []error{err}
	for _, a := range present {
		if !a.IP.Equal(want.IP) {
			errs = append(errs, netlink.AddrDel(d.link, &a))
		}
	}
	if !slices.ContainsFunc(present, func(a netlink.Addr) bool { return a.IP.Equal(want.IP) }) {
		errs = append(errs, netlink.AddrAdd(d.link, &netlink.Addr{IPNet: &want}))
	}
	if attrs := d.link.Attrs(); attrs.MTU != MTU || attrs.Flags&net.FlagUp == 0 {
		errs = append(errs, netlink.LinkSetMTU(d.link, MTU), netlink.LinkSetUp(d.link))
	}
	return errors.Join(errs...)
}

func (d *Device) ensureLink() (err error) {
	d.link, err = netlink.LinkByName(d.Name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		d.Close()
		err = netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: d.Name, MTU: MTU}})
		if errors.Is(err, unix.EOPNOTSUPP) {
			d.userspace, err = serve(d.Name, d.Log)
		}
	} else if err == nil && d.link.Type() != "wireguard" && !d.userspace.runs() {
		d.Close()
		d.userspace, err = serve(d.Name, d.Log)
	}
	if err == nil {
		d.link, err = netlink.LinkByName(d.Name)
	}
	return err
}

// Implementation says which WireGuard serves the device. It is empty until Ensure has succeeded.
func (d *Device) Implementation() podnet.Implementation {
	switch {
	case d.client == nil:
		return ""
	case d.userspace != nil:
		return podnet.Userspace
	}
	return podnet.Kernel
}

// LoosenReversePath lets a packet in though the route back leaves by another device.
func (d *Device) LoosenReversePath() error {
	return os.WriteFile("/proc/sys/net/ipv4/conf/"+d.Name+"/rp_filter", []byte("2"), 0)
}

// SetRoutes routes these ranges, and no others, into the device.
func (d *Device) SetRoutes(ranges []netip.Prefix, source netip.Addr) error {
	return syncRoutes(netlink.Route{LinkIndex: d.link.Attrs().Index, Scope: netlink.SCOPE_LINK, Src: source.AsSlice()}, netlink.RT_FILTER_OIF, ranges)
}

// SetUnreachable refuses packets for the unused addresses of a block, which would otherwise go to the hub and come back.
func SetUnreachable(block netip.Prefix) error {
	return syncRoutes(netlink.Route{Type: unix.RTN_UNREACHABLE}, netlink.RT_FILTER_TYPE, []netip.Prefix{block})
}

// syncRoutes makes those of our routes that are like the model lead to exactly these ranges.
func syncRoutes(model netlink.Route, filter uint64, ranges []netip.Prefix) error {
	model.Protocol = footprint.RouteProtocol
	present, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &model, filter|netlink.RT_FILTER_PROTOCOL)
	errs, missing := []error{err}, slices.Clone(ranges)
	for _, route := range present {
		if i := slices.Index(missing, Prefix(route.Dst)); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else {
			route.Flags = 0 // the kernel refuses the flag linkdown that it reported
			errs = append(errs, netlink.RouteDel(&route))
		}
	}
	for _, r := range missing {
		model.Dst = new(ipNet(r))
		if err := netlink.RouteAdd(&model); err != nil {
			errs = append(errs, fmt.Errorf("add a route to %s: %w", r, err))
		}
	}
	return errors.Join(errs...)
}

// Close stops what this process does for the device. The device and its routes stay, so no packet takes another way.
func (d *Device) Close() {
	if d.userspace != nil {
		d.userspace.stop()
	}
	if d.client != nil {
		d.client.Close()
	}
	d.userspace, d.client = nil, nil
}

func ipNet(r netip.Prefix) net.IPNet {
	return net.IPNet{IP: r.Addr().AsSlice(), Mask: net.CIDRMask(r.Bits(), r.Addr().BitLen())}
}

// Prefix converts a range of package net. It returns the zero value for nil.
func Prefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	address, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), bits)
}
