package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
	"golang.org/x/sys/unix"
)

const kubeProxyTable = "kube-proxy"

// nftReader reads nftables, which also holds the chains of iptables-nft. It uses netlink directly, because
// google/nftables can only read all the rules of a chain.
type nftReader struct {
	socket     socket
	generation uint32 // the ruleset generation at which rules was read; never 0 in the kernel
	rules      Rules
}

func (r *nftReader) read() (Rules, error) {
	replies, err := r.socket.execute(unix.NETLINK_NETFILTER, nftRequest(unix.NFT_MSG_GETGEN, unix.AF_UNSPEC))
	switch {
	case unsupported(err):
		return Rules{}, nil
	case errors.Is(err, unix.EPERM):
		return Rules{}, errors.New("that takes root, with the capability NET_ADMIN")
	case err != nil:
		return Rules{}, err
	case len(replies) == 0:
		return Rules{}, errors.New("the kernel sent no generation")
	}
	generation, err := nftNumber(replies[0].Data, unix.NFTA_GEN_ID)
	if err != nil {
		return Rules{}, err
	}
	if uint32(generation) != r.generation {
		rules, err := r.lookUp()
		if err != nil {
			return Rules{}, err
		}
		r.rules, r.generation = rules, uint32(generation)
	}
	return r.rules, nil
}

func (r *nftReader) lookUp() (Rules, error) {
	var (
		rules Rules
		errs  []error
	)
	hasTable := func(family byte, table string) bool {
		found, err := r.has(unix.NFT_MSG_GETTABLE, family, stringAttr(unix.NFTA_TABLE_NAME, table))
		errs = append(errs, err)
		return found
	}
	hasChain := func(family byte, table, chain string) bool {
		found, err := r.hasChain(family, table, chain)
		errs = append(errs, err)
		return found
	}
	for i, f := range families {
		if hasChain(f.netfilter, "nat", servicesChain) {
			handle, err := firstRule(f.netfilter, "nat", servicesChain)
			errs = append(errs, err)
			rules.NFTRuleHandles[i] = handle // every sync rewrites this chain
			rules.NFT = rules.NFT || handle != 0
		}
		rules.KubeProxyTable = rules.KubeProxyTable || hasTable(f.netfilter, kubeProxyTable)
		rules.KubeRouterChain = rules.KubeRouterChain || hasChain(f.netfilter, "filter", "KUBE-ROUTER-INPUT")
	}
	rules.OVNTable = hasTable(unix.NFPROTO_INET, "ovn-kubernetes")
	return rules, errors.Join(errs...)
}

func (r *nftReader) hasChain(family byte, table, chain string) (bool, error) {
	return r.has(unix.NFT_MSG_GETCHAIN, family, stringAttr(unix.NFTA_CHAIN_TABLE, table), stringAttr(unix.NFTA_CHAIN_NAME, chain))
}

// has looks a table or a chain up by name.
func (r *nftReader) has(kind int, family byte, names ...netlink.Attribute) (bool, error) {
	_, err := r.socket.execute(unix.NETLINK_NETFILTER, nftRequest(kind, family, names...))
	// Older kernels refuse a family whose module is not loaded.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EAFNOSUPPORT) {
		return false, nil
	}
	return err == nil, err
}

// firstRule returns the handle of a chain's first rule, or 0 if it has none.
func firstRule(family byte, table, chain string) (handle uint64, err error) {
	var malformed error
	err = eachRule(family, table, chain, func(rule []byte) bool {
		handle, malformed = nftNumber(rule, unix.NFTA_RULE_HANDLE)
		return false
	})
	return handle, errors.Join(err, malformed)
}

// eachRule visits a chain's rules until visit returns false. A chain that does not exist has none.
func eachRule(family byte, table, chain string, visit func(rule []byte) bool) error {
	request := nftRequest(unix.NFT_MSG_GETRULE, family, stringAttr(unix.NFTA_RULE_TABLE, table), stringAttr(unix.NFTA_RULE_CHAIN, chain))
	if err := dump(unix.NETLINK_NETFILTER, request, visit); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func stringAttr(kind uint16, value string) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: nlenc.Bytes(value)}
}

// nfgenmsgLen is the size of the header that follows netlink's own: family, version and two unused bytes.
const nfgenmsgLen = 4

func nftRequest(kind int, family byte, names ...netlink.Attribute) netlink.Message {
	attributes, _ := netlink.MarshalAttributes(names) // it fails only on values over 64 KiB
	return netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request},
		Data:   append([]byte{family, unix.NFNETLINK_V0, 0, 0}, attributes...),
	}
}

// nftNumber returns a numeric attribute of a reply.
func nftNumber(reply []byte, kind uint16) (uint64, error) {
	attributes, err := netlink.UnmarshalAttributes(reply[min(nfgenmsgLen, len(reply)):])
	if err != nil {
		return 0, err
	}
	for _, a := range attributes {
		switch {
		case a.Type != kind:
		case len(a.Data) == 4:
			return uint64(binary.BigEndian.Uint32(a.Data)), nil
		case len(a.Data) == 8:
			return binary.BigEndian.Uint64(a.Data), nil
		}
	}
	return 0, fmt.Errorf("the kernel's reply lacks attribute %d", kind)
}
