package trace

import (
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/mooring-dev/mooring/api"
)

const procSys = "/proc/sys"

// sysctls is procSys, or what a test puts in its place.
type sysctls struct{ fs.FS }

// get returns -1 for a sysctl that cannot be read.
func (s sysctls) get(name string) int {
	file, err := s.Open(name)
	if err != nil {
		return -1
	}
	defer file.Close()
	var text [32]byte
	n, _ := file.Read(text[:]) // the kernel gives a number only to the first read
	value, err := strconv.Atoi(strings.TrimSpace(string(text[:n])))
	if err != nil {
		return -1
	}
	return value
}

// dotted spells a name as sysctl does, which swaps dots and slashes.
func dotted(name string) string { return strings.NewReplacer("/", ".", ".", "/").Replace(name) }

// forwardingOff looks at the link on which a packet arrives.
func (s sysctls) forwardingOff(in route) Finding {
	global, own := "net/ipv4/ip_forward", "net/ipv4/conf/"+in.name()+"/forwarding"
	if in.to.Is6() {
		global, own = "net/ipv6/conf/all/forwarding", "net/ipv6/conf/"+in.name()+"/force_forwarding"
	}
	switch {
	case s.get(own) > 0:
	case s.get(global) == 0:
		return found(api.CauseForwardingOff, "%s is 0", dotted(global))
	case in.to.Is4() && s.get(own) == 0:
		return found(api.CauseForwardingOff, "%s is 0", dotted(own))
	}
	return Finding{}
}

func (s sysctls) bridgeSkipsNetfilter(bridge route) Finding {
	name := "net/bridge/bridge-nf-call-iptables"
	if bridge.to.Is6() {
		name = "net/bridge/bridge-nf-call-ip6tables"
	}
	const consequence = "so replies cross the bridge %s with no NAT"
	switch s.get(name) {
	case -1:
		return found(api.CauseBridgeSkipsNetfilter, "br_netfilter is not loaded (there is no %s), "+consequence, dotted(name), bridge.name())
	case 0:
		return found(api.CauseBridgeSkipsNetfilter, "%s is 0, "+consequence, dotted(name), bridge.name())
	}
	return Finding{}
}

func (s sysctls) conntrackFull() Finding {
	// Entries expire all the time, so a full table is seldom seen at its very limit.
	if limit := s.get("net/netfilter/nf_conntrack_max"); limit > 0 && s.get("net/netfilter/nf_conntrack_count") >= limit-limit/100 {
		return found(api.CauseConntrackFull, "the conntrack table has reached net.netfilter.nf_conntrack_max, which is %d", limit)
	}
	return Finding{}
}

// strictReversePath returns the sysctls that make some link other than the expected one drop packets from the address.
func (s sysctls) strictReversePath(from netip.Addr, expected string) (names []string) {
	const all, strict = "net/ipv4/conf/all/rp_filter", 1
	// The kernel applies the higher of this value and the link's own.
	switch value := s.get(all); {
	case from.Is6() || value > strict:
		return nil
	case value == strict:
		return []string{dotted(all)}
	}
	files, _ := fs.Glob(s, "net/ipv4/conf/*/rp_filter")
	for _, name := range files {
		if link := path.Base(path.Dir(name)); !slices.Contains([]string{"default", "lo", expected}, link) && s.get(name) == strict {
			names = append(names, dotted(name))
		}
	}
	return names
}

// reversePathDrops returns the number of packets that the reverse-path filter has dropped.
func reversePathDrops() (count uint64) {
	text, _ := os.ReadFile("/proc/net/netstat")
	// A line of names is followed by a line of values.
	names, rest, _ := strings.Cut(string(text), "\n")
	values := strings.Fields(rest)
	if i := slices.Index(strings.Fields(names), "IPReversePathFilter"); i >= 0 && i < len(values) {
		count, _ = strconv.ParseUint(values[i], 10, 64)
	}
	return count
}
