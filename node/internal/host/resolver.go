//go:build linux

package host

import (
	"net/netip"
	"slices"
	"strings"
)

// ResolvConf is the machine's own resolver config.
const ResolvConf = "/etc/resolv.conf"

// upstreamResolvConfs are where systemd-resolved, NetworkManager and Debian's dnsmasq list the servers behind their stubs.
var upstreamResolvConfs = []string{"/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf"}

// PodResolvConf returns the file that the kubelet should give to pods. A resolver on loopback is no use to them,
// since inside a pod that is the pod. If every file names only such, usable is false.
func (r Root) PodResolvConf() (name string, usable bool) {
	own := r.nameservers(ResolvConf)
	if len(own) > 0 && !slices.ContainsFunc(own, netip.Addr.IsLoopback) {
		return ResolvConf, true
	}
	for _, name := range upstreamResolvConfs {
		if servers := r.nameservers(name); len(servers) > 0 && !slices.ContainsFunc(servers, netip.Addr.IsLoopback) {
			return name, true
		}
	}
	if r.Read(ResolvConf) == "" {
		return "/dev/null", true // the kubelet starts no pod if its file is missing
	}
	return ResolvConf, !slices.ContainsFunc(own, netip.Addr.IsLoopback)
}

func (r Root) nameservers(name string) (servers []netip.Addr) {
	for line := range strings.Lines(r.Read(name)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, server)
			}
		}
	}
	return servers
}
