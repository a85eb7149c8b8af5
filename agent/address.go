package agent

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/internal/wake"
)

const addressPeriod = 10 * time.Second

// watchAddress compares the Node's addresses with the host's, until ctx ends. A kubelet with a fixed --node-ip
// keeps its Node Ready at an address that the host has lost.
func (a *agent) watchAddress(ctx context.Context) {
	var host kernel.Kernel
	defer host.Close()
	isLocal := func(ip netip.Addr) bool {
		found, err := host.HasAddress(ip)
		return found || err != nil // a failure to look is no evidence
	}
	for running := true; running; running = wake.Sleep(ctx, addressPeriod) {
		a.lostAddress.set(lostAddress(addressesOf(a.node(), corev1.NodeInternalIP), isLocal), a.wakePublisher)
	}
}

// lostAddress returns the first address of an IP family in which the host has none of them. One is enough,
// because some clouds also list the addresses that they keep for the node's pods.
func lostAddress(addresses []netip.Addr, isLocal func(netip.Addr) bool) netip.Addr {
	for _, ip := range addresses {
		if !slices.ContainsFunc(addresses, func(other netip.Addr) bool { return other.Is4() == ip.Is4() && isLocal(other) }) {
			return ip
		}
	}
	return netip.Addr{}
}

// addressesOf returns the addresses of one type. The Node may be nil.
func addressesOf(node *corev1.Node, kind corev1.NodeAddressType) (addresses []netip.Addr) {
	if node == nil {
		return nil
	}
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
			addresses = append(addresses, ip.Unmap())
		}
	}
	return addresses
}
