// Package kernel reads the marks that Service proxies leave in the caller's
// network namespace, and removes kube-proxy's. Reading creates nothing, and its
// cost does not grow with the number of Services.
package kernel

import (
	"net/netip"

	"github.com/mooring-dev/mooring/api/facts"
)

// The dataplanes of kube-proxy.
var (
	IPTablesLegacy = facts.Dataplane{Mode: facts.ModeIPTables, Backend: facts.BackendLegacy}
	IPTablesNFT    = facts.Dataplane{Mode: facts.ModeIPTables, Backend: facts.BackendNFT}
	NFTables       = facts.Dataplane{Mode: facts.ModeNFTables}
	IPVS           = facts.Dataplane{Mode: facts.ModeIPVS}
)

// Rules is what netfilter holds, in either IP family.
type Rules struct {
	// Legacy and NFT say that the back end's nat chain KUBE-SERVICES holds rules.
	Legacy, NFT bool
	// NFTStamp changes whenever a kube-proxy syncs through iptables-nft.
	NFTRuleHandles [2]uint64
	// KubeProxyTable is the table of kube-proxy's nftables mode.
	KubeProxyTable bool
	// KubeRouterChain is looked for in iptables-nft only.
	KubeRouterChain bool
	OVNTable        bool
}

// Listener is a listening TCP socket.
type Listener struct {
	Addr netip.AddrPort
	// Inode tells the socket from that of an earlier process on the same port.
	Inode uint32
}
