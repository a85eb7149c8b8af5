package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
	links "github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ipsets names the sets of kube-proxy's IPVS mode, without their prefix, and says which of them list virtual servers.
var ipsets = map[string]bool{
	"CLUSTER-IP": true, "EXTERNAL-IP": true, "EXTERNAL-IP-LOCAL": true, "LOAD-BALANCER": true,
	"NODE-PORT-TCP": true, "NODE-PORT-UDP": true, "NODE-PORT-SCTP-HASH": true,
	"LOOP-BACK": false, "IPVS-IPS": false, "HEALTH-CHECK-NODE-PORT": false,
	"LOAD-BALANCER-LOCAL": false, "LOAD-BALANCER-FW": false, "LOAD-BALANCER-SOURCE-IP": false, "LOAD-BALANCER-SOURCE-CIDR": false,
	"NODE-PORT-LOCAL-TCP": false, "NODE-PORT-LOCAL-UDP": false, "NODE-PORT-LOCAL-SCTP-HASH": false,
}

// These are from the kernel's include/uapi/linux/ip_vs.h.
const (
	ipvsDeleteService, ipvsGetService               = 3, 4
	ipvsService                                     = 1
	ipvsFamily, ipvsProtocol, ipvsAddress, ipvsPort = 1, 2, 3, 4
	// genlmsghdrLen is the size of the header that follows netlink's own: command, version and two unused bytes.
	genlmsghdrLen = 4
)

// virtualServer identifies a virtual server of IPVS. In a pattern, the address is zero for a NodePort, and the
// rest is zero for an address that only kube-proxy serves.
type virtualServer struct {
	address        netip.Addr
	protocol, port uint16
}

// purgeIPVS removes only the virtual servers that kube-proxy's link and sets name, since keepalived and others use IPVS too.
func (p *Purged) purgeIPVS() error {
	patterns := map[virtualServer]bool{}
	sets, err := readIPSets(patterns)
	if err != nil {
		return fmt.Errorf("cannot read kube-proxy's ipsets: %w", err)
	}
	link, err := links.LinkByName(IPVSLink)
	if _, missing := errors.AsType[links.LinkNotFoundError](err); err != nil && !missing {
		return fmt.Errorf("cannot look up the link %s: %w", IPVSLink, err)
	}
	if link != nil {
		addresses, err := links.AddrList(link, links.FAMILY_ALL)
		if err != nil {
			return fmt.Errorf("cannot list the addresses of %s: %w", IPVSLink, err)
		}
		for _, a := range addresses {
			ip, _ := netip.AddrFromSlice(a.IP)
			patterns[virtualServer{address: ip.Unmap()}] = true
		}
	}
	// The link and the sets stay after a failure here, so that another try still knows the servers.
	if err := deleteVirtualServers(patterns); err != nil {
		return fmt.Errorf("cannot remove kube-proxy's virtual servers from IPVS: %w", err)
	}
	if link != nil {
		if err := links.LinkDel(link); err != nil {
			return fmt.Errorf("cannot delete the link %s: %w", IPVSLink, err)
		}
	}
	for _, set := range sets {
		if err := links.IpsetDestroy(set); err != nil {
			p.Left = append(p.Left, fmt.Sprintf("The ipset %s stays, because a rule still uses it (%v).", set, err))
		}
	}
	return nil
}

// readIPSets returns those of kube-proxy's sets that exist, and adds their entries to patterns. The netlink
// library's own reader logs a line for each attribute of a newer kernel.
func readIPSets(patterns map[virtualServer]bool) (found []string, err error) {
	const maxNameLen, protocolVersion = 31, 6
	for suffix, listsServers := range ipsets {
		for _, prefix := range []string{"KUBE-", "KUBE-6-"} {
			name := prefix + suffix
			name = name[:min(len(name), maxNameLen)]
			request := nftRequest(0, unix.AF_INET, netlink.Attribute{Type: nl.IPSET_ATTR_PROTOCOL, Data: []byte{protocolVersion}}, stringAttr(nl.IPSET_ATTR_SETNAME, name))
			request.Header.Type = unix.NFNL_SUBSYS_IPSET<<8 | nl.IPSET_CMD_LIST
			err := dump(unix.NETLINK_NETFILTER, request, func(reply []byte) bool {
				list := attribute(reply[nfgenmsgLen:], nl.IPSET_ATTR_ADT)
				for entries, err := netlink.NewAttributeDecoder(list); listsServers && err == nil && entries.Next(); {
					patterns[patternOf(name, entries.Bytes())] = true
				}
				return listsServers
			})
			switch {
			case unsupported(err):
				return nil, nil
			case err == nil:
				found = append(found, name)
			case !errors.Is(err, unix.ENOENT):
				return nil, err
			}
		}
	}
	return found, nil
}

func patternOf(set string, entry []byte) (s virtualServer) {
	ip := attribute(entry, nl.IPSET_ATTR_IP)
	s.address, _ = netip.AddrFromSlice(append(attribute(ip, nl.IPSET_ATTR_IPADDR_IPV4), attribute(ip, nl.IPSET_ATTR_IPADDR_IPV6)...))
	if port := attribute(entry, nl.IPSET_ATTR_PORT); len(port) == 2 {
		s.port = binary.BigEndian.Uint16(port)
	}
	switch protocol := attribute(entry, nl.IPSET_ATTR_PROTO); {
	case len(protocol) == 1:
		s.protocol = uint16(protocol[0])
	case strings.HasSuffix(set, "-UDP"):
		s.protocol = unix.IPPROTO_UDP
	default:
		s.protocol = unix.IPPROTO_TCP
	}
	return s
}

func deleteVirtualServers(patterns map[virtualServer]bool) error {
	if len(patterns) == 0 {
		return nil // asking for IPVS would load its module
	}
	ipvs, err := links.GenlFamilyGet("IPVS")
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	request := func(command byte, attributes ...netlink.Attribute) netlink.Message {
		data, _ := netlink.MarshalAttributes(attributes) // it fails only on values over 64 KiB
		return netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(ipvs.ID), Flags: netlink.Request}, Data: append([]byte{command, 1, 0, 0}, data...)}
	}
	var deletions []netlink.Message
	if err := dump(unix.NETLINK_GENERIC, request(ipvsGetService), func(reply []byte) bool {
		service := attribute(reply[genlmsghdrLen:], ipvsService)
		if s, ok := parseVirtualServer(service); ok && (patterns[s] || patterns[virtualServer{address: s.address}] || patterns[virtualServer{protocol: s.protocol, port: s.port}]) {
			var identity []netlink.Attribute
			for _, kind := range []uint16{ipvsFamily, ipvsProtocol, ipvsAddress, ipvsPort} {
				identity = append(identity, netlink.Attribute{Type: kind, Data: attribute(service, kind)})
			}
			nested, _ := netlink.MarshalAttributes(identity)
			deletions = append(deletions, request(ipvsDeleteService, netlink.Attribute{Type: netlink.Nested | ipvsService, Data: nested}))
		}
		return true
	}); err != nil {
		return err
	}
	var s socket
	defer s.close()
	for _, deletion := range deletions {
		deletion.Header.Flags |= netlink.Acknowledge
		if _, err := s.execute(unix.NETLINK_GENERIC, deletion); err != nil {
			return err
		}
	}
	return nil
}

// parseVirtualServer fails for a server that is selected by a firewall mark, which kube-proxy never makes.
func parseVirtualServer(service []byte) (s virtualServer, ok bool) {
	family, protocol, address, port := attribute(service, ipvsFamily), attribute(service, ipvsProtocol), attribute(service, ipvsAddress), attribute(service, ipvsPort)
	if len(family) != 2 || len(protocol) != 2 || len(address) != 16 || len(port) != 2 {
		return s, false
	}
	if nlenc.Uint16(family) == unix.AF_INET {
		address = address[:4]
	}
	s.address, _ = netip.AddrFromSlice(address)
	s.protocol, s.port = nlenc.Uint16(protocol), binary.BigEndian.Uint16(port)
	return s, true
}
