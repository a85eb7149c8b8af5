package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
)

// serviceChainPrefix starts both KUBE-SVC- and KUBE-SVL-.
const serviceChainPrefix = "KUBE-SV"

// ServicePackets returns the number of connections that an iptables back end has sent to a Service. Only the
// first NAT table to translate a connection counts it. The cost grows with the number of Services.
func (k *Kernel) ServicePackets(ctx context.Context, d facts.Dataplane) (packets uint64, err error) {
	for _, f := range families {
		exists, err := k.hasTable(f, d, "nat")
		switch {
		case !exists:
		case d == IPTablesNFT:
			err = eachRule(f.netfilter, "nat", servicesChain, func(rule []byte) bool {
				if bytes.Contains(rule, []byte(serviceChainPrefix)) {
					packets += rulePackets(rule)
				}
				return true
			})
		default:
			err = save(ctx, f.program(d), "nat", func(line string) {
				counters, rule, _ := strings.Cut(line, "] -A "+servicesChain+" ")
				if strings.Contains(rule, "-j "+serviceChainPrefix) {
					count, _, _ := strings.Cut(strings.TrimPrefix(counters, "["), ":")
					n, _ := strconv.ParseUint(count, 10, 64) // 0 if it is malformed
					packets += n
				}
			}, "--counters")
		}
		if err != nil {
			return 0, err
		}
	}
	return packets, nil
}

// rulePackets returns the count of an nftables rule's counter, or 0 if it has none.
func rulePackets(rule []byte) uint64 {
	list := attribute(rule[min(nfgenmsgLen, len(rule)):], unix.NFTA_RULE_EXPRESSIONS)
	for expressions, err := netlink.NewAttributeDecoder(list); err == nil && expressions.Next(); {
		if e := expressions.Bytes(); string(attribute(e, unix.NFTA_EXPR_NAME)) == "counter\x00" {
			if count := attribute(attribute(e, unix.NFTA_EXPR_DATA), unix.NFTA_COUNTER_PACKETS); len(count) == 8 {
				return binary.BigEndian.Uint64(count)
			}
		}
	}
	return 0
}

// NFTablesComesFirst reports whether the table of kube-proxy's nftables mode sees packets before the nat table of
// iptables-nft, in some IP family. They have the same priority, so the newer one does, and handles only rise.
func (k *Kernel) NFTablesComesFirst() (bool, error) {
	for _, f := range families {
		proxy, errProxy := k.nft.tableHandle(f.netfilter, kubeProxyTable)
		nat, errNAT := k.nft.tableHandle(f.netfilter, "nat")
		if err := errors.Join(errProxy, errNAT); err != nil || nat != 0 && proxy > nat {
			return err == nil, err
		}
	}
	return false, nil
}

// tableHandle returns 0 for a table that does not exist.
func (r *nftReader) tableHandle(family byte, table string) (uint64, error) {
	const handle = 4 // NFTA_TABLE_HANDLE
	replies, err := r.socket.execute(unix.NETLINK_NETFILTER, nftRequest(unix.NFT_MSG_GETTABLE, family, stringAttr(unix.NFTA_TABLE_NAME, table)))
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EAFNOSUPPORT) {
		return 0, nil
	}
	if err != nil || len(replies) == 0 {
		return 0, err
	}
	return nftNumber(replies[0].Data, handle)
}
