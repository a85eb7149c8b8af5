package kernel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/netfilter"
)

// batchSize keeps a transaction and its acknowledgements within a netlink socket's default buffers.
const batchSize = 100

// Purged is the outcome of Purge.
type Purged struct {
	// LoopbackGuard is set if KUBE-FIREWALL was there. It keeps other hosts from 127.0.0.0/8 while route_localnet is on.
	LoopbackGuard bool
	// Left has a sentence for each thing that had to stay.
	Left []string
}

// Purge removes all that kube-proxy, in any mode, and the kubelet have put in the kernel. Neither may be running.
// It needs a program only for iptables-legacy. One failure does not stop the rest.
func Purge(ctx context.Context) (Purged, error) {
	var (
		p    Purged
		errs []error
		s    socket
	)
	defer s.close()
	_, err := s.execute(unix.NETLINK_NETFILTER, nftRequest(unix.NFT_MSG_GETGEN, unix.AF_UNSPEC))
	if errors.Is(err, unix.EPERM) {
		return p, errors.New("removing firewall rules takes root, with the capability NET_ADMIN")
	}
	for _, f := range families {
		if !unsupported(err) {
			errs = append(errs, deleteProxyTable(f, ctx.Err))
		}
		for _, table := range []string{"mangle", "filter", "nat"} {
			if !unsupported(err) {
				errs = append(errs, p.purgeNFT(ctx, f, table))
			}
			errs = append(errs, p.purgeLegacy(ctx, f, table))
		}
	}
	// An ipset can go only after the rules that name it.
	errs = append(errs, p.purgeIPVS())
	return p, errors.Join(errs...)
}

func (p *Purged) note(r *removal, f family, d facts.Dataplane, table string) {
	p.LoopbackGuard = p.LoopbackGuard || slices.Contains(r.chains, firewallChain)
	for _, chain := range slices.Sorted(maps.Keys(r.referenced)) {
		stays := "The chain %s of the table %s (%s) stays, empty, because another program's rule jumps to it."
		if chain == markMasqChain {
			stays = "The chain %s of the table %s (%s) stays, with " + postroutingChain + ", because another program's rule jumps to it."
		}
		p.Left = append(p.Left, fmt.Sprintf(stays, chain, table, f.program(d)))
	}
}

func (p *Purged) purgeLegacy(ctx context.Context, f family, table string) error {
	if exists, err := f.hasLegacyTable(table); err != nil || !exists {
		return err
	}
	chains, err := netfilter.LegacyChainNames(f.netfilter == unix.NFPROTO_IPV4, table)
	if err != nil || !slices.ContainsFunc(chains, isKubernetesChain) {
		return err
	}
	program := f.program(IPTablesLegacy)
	if _, missing := findProgram(program + "-restore"); missing != nil {
		p.Left = append(p.Left, fmt.Sprintf("Kubernetes' chains in the table %s (%s) stay until the next boot, because %v.", table, program, missing))
		return nil
	}
	r := newRemoval(isKubernetesChain)
	if err := save(ctx, program, table, r.visit); err != nil {
		return err
	}
	p.note(r, f, IPTablesLegacy, table)
	return run(ctx, strings.NewReader(r.script(table)), nil, program+"-restore", "--noflush", "--wait", "5")
}

// purgeNFT uses netlink, because the host's iptables may be missing, or too old to read what kube-proxy's wrote.
func (p *Purged) purgeNFT(ctx context.Context, f family, table string) error {
	r, err := readRemoval(f, table)
	if err != nil {
		return fmt.Errorf("cannot read the table %s (%s): %w", table, f.program(IPTablesNFT), err)
	}
	p.note(r, f, IPTablesNFT, table)
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	t := &nftables.Table{Family: nftables.TableFamily(f.netfilter), Name: table}
	chain := func(name string) *nftables.Chain { return &nftables.Chain{Table: t, Name: name} }
	flush, jumps, remove := r.steps()
	var changes []func()
	for _, j := range jumps {
		changes = append(changes, func() { _ = conn.DelRule(&nftables.Rule{Table: t, Chain: chain(j.chain), Handle: j.handle}) }) // it fails only without a handle
	}
	for _, name := range flush {
		changes = append(changes, func() { conn.FlushChain(chain(name)) })
	}
	for _, name := range remove {
		changes = append(changes, func() { conn.DelChain(chain(name)) })
	}
	for batch := range slices.Chunk(changes, batchSize) {
		if err := ctx.Err(); err != nil {
			return err
		}
		for _, change := range batch {
			change()
		}
		if err := conn.Flush(); err != nil {
			return fmt.Errorf("cannot remove Kubernetes' chains from the table %s (%s): %w", table, f.program(IPTablesNFT), err)
		}
	}
	return nil
}

func readRemoval(f family, table string) (*removal, error) {
	r := newRemoval(isKubernetesChain)
	var others []string
	err := dump(unix.NETLINK_NETFILTER, nftRequest(unix.NFT_MSG_GETCHAIN, f.netfilter), func(reply []byte) bool {
		switch chain := reply[nfgenmsgLen:]; {
		case stringOf(chain, unix.NFTA_CHAIN_TABLE) != table:
		case r.owns(stringOf(chain, unix.NFTA_CHAIN_NAME)):
			r.chains = append(r.chains, stringOf(chain, unix.NFTA_CHAIN_NAME))
		default:
			others = append(others, stringOf(chain, unix.NFTA_CHAIN_NAME))
		}
		return true
	})
	if err != nil || len(r.chains) == 0 {
		return r, err
	}
	for _, chain := range others {
		if err := eachRule(f.netfilter, table, chain, func(reply []byte) bool {
			rule := reply[nfgenmsgLen:]
			target, comment := targetAndComment(rule)
			r.addJump(jump{chain: chain, target: target, handle: binary.BigEndian.Uint64(attribute(rule, unix.NFTA_RULE_HANDLE))}, comment)
			return true
		}); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// targetAndComment returns the chain that an nftables rule jumps to, and its comment. Either may be "".
func targetAndComment(rule []byte) (target, comment string) {
	// Some versions of iptables keep the comment here, after a byte each for its type and its length.
	if data := attribute(rule, unix.NFTA_RULE_USERDATA); len(data) > 2 && data[0] == 0 {
		comment = string(data[2:])
	}
	for expressions, err := netlink.NewAttributeDecoder(attribute(rule, unix.NFTA_RULE_EXPRESSIONS)); err == nil && expressions.Next(); {
		e := expressions.Bytes()
		switch name, data := stringOf(e, unix.NFTA_EXPR_NAME), attribute(e, unix.NFTA_EXPR_DATA); {
		case name == "immediate":
			target = stringOf(attribute(attribute(data, unix.NFTA_IMMEDIATE_DATA), unix.NFTA_DATA_VERDICT), unix.NFTA_VERDICT_CHAIN)
		case name == "match" && stringOf(data, unix.NFTA_MATCH_NAME) == "comment":
			comment = stringOf(data, unix.NFTA_MATCH_INFO)
		}
	}
	return target, comment
}

func stringOf(attributes []byte, kind uint16) string {
	return nlenc.String(attribute(attributes, kind))
}
