package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// linkListPeriod is how long the list of links is cached, because its cost grows with the number of pods.
const linkListPeriod = time.Minute

type linkReader struct {
	handle   *netlink.Handle
	names    []string
	listedAt time.Time
}

func (r *linkReader) open() (err error) {
	if r.handle == nil {
		r.handle, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	}
	return err
}

func (r *linkReader) close() {
	if r.handle != nil {
		r.handle.Close()
		r.handle = nil
	}
}

// HasLink reports whether a link of this name exists.
func (k *Kernel) HasLink(name string) (bool, error) {
	if err := k.links.open(); err != nil {
		return false, err
	}
	_, err := k.links.handle.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("cannot look up the link %s: %w", name, err)
	}
	return true, nil
}

// HasLinkWithPrefix reports whether any link's name has the prefix. The answer may be a minute old.
func (k *Kernel) HasLinkWithPrefix(prefix string) (bool, error) {
	r := &k.links
	if err := r.open(); err != nil {
		return false, err
	}
	if time.Since(r.listedAt) > linkListPeriod {
		links, err := r.handle.LinkList()
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // a link changed during the dump, which is normal as pods come and go
			return false, fmt.Errorf("cannot list links: %w", err)
		}
		r.names, r.listedAt = r.names[:0], time.Now()
		for _, link := range links {
			r.names = append(r.names, link.Attrs().Name)
		}
	}
	return slices.ContainsFunc(r.names, func(name string) bool { return strings.HasPrefix(name, prefix) }), nil
}

// HasAddress reports whether an address is the host's own. It costs the same for any number of addresses.
func (k *Kernel) HasAddress(ip netip.Addr) (bool, error) {
	if err := k.links.open(); err != nil {
		return false, err
	}
	routes, _ := k.links.handle.RouteGet(ip.AsSlice()) // it fails for an address that has no route, and the host's own all have one
	return slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.Type == unix.RTN_LOCAL }), nil
}

// HasHostRoute reports whether the routing table has a /32 or /128 route to the address. No packet is sent.
func (k *Kernel) HasHostRoute(ip netip.Addr) (bool, error) {
	if err := k.links.open(); err != nil {
		return false, err
	}
	routes, err := k.links.handle.RouteGetWithOptions(ip.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if err != nil {
		return false, nil //nolint:nilerr // a missing, unreachable, prohibited or blackhole route each gives a different errno
	}
	return slices.ContainsFunc(routes, func(route netlink.Route) bool {
		if route.Dst == nil {
			return false
		}
		ones, bits := route.Dst.Mask.Size()
		return ones == bits
	}), nil
}
