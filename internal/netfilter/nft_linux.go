package netfilter

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// iptablesTables and iptablesChains are the names by which a table of iptables-nft is recognized.
var (
	iptablesTables = []string{"filter", "raw", "mangle", "security", "nat"}
	iptablesChains = []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} // by hook
)

// The verdicts of netfilter.
const (
	nfDrop   = 0
	nfAccept = 1
)

// nftTable is a table of nftables, which also holds those of iptables-nft.
type nftTable struct {
	family   uint8
	name     string
	iptables bool
}

func nftRequest(kind uint16, family uint8, attributes ...[]byte) request {
	return request{subsystem: unix.NFNL_SUBSYS_NFTABLES, kind: kind, family: family, attributes: slices.Concat(attributes...)}
}

func (r request) all() request {
	r.dump = true
	return r
}

// nftIndex remembers the base chains while the rule set is unchanged, because finding them means listing all chains.
type nftIndex struct {
	generation uint32 // never 0 in the kernel
	chains     map[uint8][]baseChain
}

func (x *nftIndex) baseChains(family uint8) ([]baseChain, error) {
	reply, err := nftRequest(unix.NFT_MSG_GETGEN, unix.AF_UNSPEC).one()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		return nil, nil // the kernel has no nftables
	}
	if generation := reply.uint32(unix.NFTA_GEN_ID); err == nil && generation != x.generation {
		if x.chains, err = listBaseChains(); err == nil {
			x.generation = generation
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read nftables: %w", err)
	}
	return slices.Concat(x.chains[family], x.chains[unix.NFPROTO_INET]), nil
}

func listBaseChains() (map[uint8][]baseChain, error) {
	dormant := map[nftTable]bool{}
	err := nftRequest(unix.NFT_MSG_GETTABLE, unix.AF_UNSPEC).all().each(func(family uint8, a attributes) bool {
		dormant[nftTable{family: family, name: a.string(unix.NFTA_TABLE_NAME)}] = a.uint32(unix.NFTA_TABLE_FLAGS)&unix.NFT_TABLE_F_DORMANT != 0
		return true
	})
	if err != nil {
		return nil, err
	}
	chains := map[uint8][]baseChain{}
	return chains, nftRequest(unix.NFT_MSG_GETCHAIN, unix.AF_UNSPEC).all().each(func(family uint8, a attributes) bool {
		hook := a.get(unix.NFTA_CHAIN_HOOK)
		if hook == nil {
			return true
		}
		t, name := nftTable{family: family, name: a.string(unix.NFTA_CHAIN_TABLE)}, a.string(unix.NFTA_CHAIN_NAME)
		if !dormant[t] {
			t.iptables = family != unix.NFPROTO_INET && slices.Contains(iptablesTables, t.name) && slices.Contains(iptablesChains, name)
			chains[family] = append(chains[family], baseChain{
				table: t, name: name, hook: hook.uint32(unix.NFTA_HOOK_HOOKNUM), priority: int32(hook.uint32(unix.NFTA_HOOK_PRIORITY)),
				nat: a.string(unix.NFTA_CHAIN_TYPE) == "nat", kubeProxy: t.name == kubeProxyTable,
			})
		}
		return true
	})
}

func (t nftTable) rule(chain string) Rule {
	return Rule{RuleID: RuleID{family: t.family, table: t.name, chain: chain}, iptables: t.iptables}
}

func (t nftTable) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read the table %s of nftables: %w", t.name, err)
}

func (t nftTable) policy(chain string) (outcome, error) {
	o := outcome{Rule: t.rule(chain)}
	reply, err := nftRequest(unix.NFT_MSG_GETCHAIN, t.family, named(unix.NFTA_CHAIN_TABLE, t.name), named(unix.NFTA_CHAIN_NAME, chain)).one()
	if policy := reply.get(unix.NFTA_CHAIN_POLICY); policy != nil && policy.number() == nfDrop {
		o.effect = Drops
	}
	if counters := reply.get(unix.NFTA_CHAIN_COUNTERS); counters != nil {
		o.packets = new(counters.get(unix.NFTA_COUNTER_PACKETS).number())
	}
	return o, t.failure(err)
}

func (t nftTable) evaluate(chain string, v *view, visit func(outcome) bool) error {
	m := machine{table: t, view: v, network: v.networkHeader(), transport: v.transportHeader()}
	position := 0
	rules := nftRequest(unix.NFT_MSG_GETRULE, t.family, named(unix.NFTA_RULE_TABLE, t.name), named(unix.NFTA_RULE_CHAIN, chain))
	return t.failure(rules.all().each(func(_ uint8, a attributes) bool {
		position++
		o := m.run(a.get(unix.NFTA_RULE_EXPRESSIONS))
		if o.matches == No {
			return true
		}
		o.Rule = t.rule(chain)
		o.id, o.position, o.expressions = a.get(unix.NFTA_RULE_HANDLE).number(), position, a.get(unix.NFTA_RULE_EXPRESSIONS)
		return visit(o)
	}))
}

// element has the kernel look a key up in a set or a map, which may be large. It returns nil if there is none.
func (t nftTable) element(set string, key func(length int) []byte) (attributes, Truth) {
	names := slices.Concat(named(unix.NFTA_SET_TABLE, t.name), named(unix.NFTA_SET_NAME, set))
	description, err := nftRequest(unix.NFT_MSG_GETSET, t.family, names).one()
	value := key(int(description.uint32(unix.NFTA_SET_KEY_LEN)))
	if err != nil || value == nil {
		return nil, Maybe
	}
	const catchAll = 2 // NFT_SET_ELEM_CATCHALL
	for i, query := range [][]byte{
		nested(unix.NFTA_SET_ELEM_KEY, attribute(unix.NFTA_DATA_VALUE, value...)),
		attribute(unix.NFTA_SET_ELEM_FLAGS, 0, 0, 0, catchAll),
	} {
		reply, err := nftRequest(unix.NFT_MSG_GETSETELEM, t.family, names, nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, nested(unix.NFTA_LIST_ELEM, query))).one()
		switch {
		case err == nil:
			return reply.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).get(unix.NFTA_LIST_ELEM), Yes
		case i == 0 && !errors.Is(err, unix.ENOENT): // older kernels have no catch-all elements, and refuse the second query
			return nil, Maybe
		}
	}
	return nil, No
}
