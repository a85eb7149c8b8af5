package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
)

// part is something that kube-proxy writes whatever the Services are: a chain that holds rules, or a jump from it.
type part struct{ table, chain, target string }

func (p part) missing() string {
	if p.target != "" {
		return fmt.Sprintf("the chain %s of the table %s has no jump to %s", p.chain, p.table, p.target)
	}
	return fmt.Sprintf("the chain %s of the table %s is empty or gone", p.chain, p.table)
}

// Both lists of parts start with these.
const (
	services = iota
	fromHost
	fromPods
)

var (
	iptablesParts = []part{
		{"nat", servicesChain, ""}, {"nat", "OUTPUT", servicesChain}, {"nat", "PREROUTING", servicesChain},
		{"nat", postroutingChain, ""}, {"nat", "POSTROUTING", postroutingChain}, {"nat", markMasqChain, ""},
		{"filter", forwardChain, ""}, {"filter", "FORWARD", forwardChain},
	}
	nftablesParts = []part{
		{kubeProxyTable, "services", ""}, {kubeProxyTable, "nat-output", ""},
		{kubeProxyTable, "nat-prerouting", ""}, {kubeProxyTable, "nat-postrouting", ""},
	}
)

// gapCache holds the last answer for each table, with what shows cheaply that the table has not changed since.
type gapCache map[gapKey]gap

type gapKey struct {
	facts.Dataplane
	family byte
	table  string
}

type gap struct {
	absent     []part
	generation uint32    // of nftables
	size       tableSize // of a legacy table
	at         time.Time
}

// Missing names the first of kube-proxy's fixed rules that a dataplane lacks in an IP family, or returns "". It
// may be as old as the last call of Rules.
func (k *Kernel) Missing(ctx context.Context, d facts.Dataplane, in facts.Family) (string, error) {
	if d == IPVS { // this mode rewrites all else at every sync period
		if found, err := k.HasLink(IPVSLink); err != nil || found {
			return "", err
		}
		return "the link " + IPVSLink + " is gone", nil
	}
	absent, err := k.absentParts(ctx, d, in)
	if err != nil || len(absent) == 0 {
		return "", err
	}
	return absent[0].missing(), nil
}

// Reached reports whether packets of an IP family can get to the rules for Services in iptables or nftables.
func (k *Kernel) Reached(ctx context.Context, d facts.Dataplane, in facts.Family) (bool, error) {
	parts := iptablesParts
	if d == NFTables {
		parts = nftablesParts
	}
	absent, err := k.absentParts(ctx, d, in)
	has := func(i int) bool { return !slices.Contains(absent, parts[i]) }
	return err == nil && has(services) && (has(fromHost) || has(fromPods)), err
}

func (k *Kernel) absentParts(ctx context.Context, d facts.Dataplane, in facts.Family) ([]part, error) {
	f := families[0]
	if in == facts.IPv6 {
		f = families[1]
	}
	if k.gaps == nil {
		k.gaps = gapCache{}
	}
	switch d {
	case NFTables:
		return k.absentFromNFT(gapKey{d, f.netfilter, ""}, nftablesParts)
	case IPTablesNFT:
		return k.absentFromNFT(gapKey{d, f.netfilter, ""}, iptablesParts)
	}
	nat, errNAT := k.absentFromLegacy(ctx, f, "nat")
	filter, errFilter := k.absentFromLegacy(ctx, f, "filter")
	return slices.Concat(nat, filter), errors.Join(errNAT, errFilter)
}

func (k *Kernel) absentFromNFT(key gapKey, parts []part) ([]part, error) {
	if k.nft.generation == 0 { // the kernel lacks nftables
		return parts, nil
	}
	if last := k.gaps[key]; last.generation == k.nft.generation {
		return last.absent, nil
	}
	result := gap{generation: k.nft.generation}
	for _, p := range parts {
		found := false
		if err := eachRule(key.family, p.table, p.chain, func(rule []byte) bool {
			found = p.target == "" || jumpsTo(rule, p.target)
			return !found
		}); err != nil {
			return nil, fmt.Errorf("cannot read the chain %s: %w", p.chain, err)
		}
		if !found {
			result.absent = append(result.absent, p)
		}
	}
	k.gaps[key] = result
	return result.absent, nil
}

// jumpsTo searches the rule for the encoded verdict, which saves decoding five levels of attributes.
func jumpsTo(rule []byte, chain string) bool {
	verdict, _ := netlink.MarshalAttributes([]netlink.Attribute{stringAttr(unix.NFTA_VERDICT_CHAIN, chain)}) // the name is short
	return bytes.Contains(rule, verdict)
}

func (k *Kernel) absentFromLegacy(ctx context.Context, f family, table string) ([]part, error) {
	absent := slices.DeleteFunc(slices.Clone(iptablesParts), func(p part) bool { return p.table != table })
	if exists, err := f.hasLegacyTable(table); err != nil || !exists {
		return absent, err
	}
	size, err := f.legacySize(table)
	if err != nil {
		return nil, err
	}
	// A table can only be read whole, so Services that come and go in a large one must not cause a read. Only a
	// built-in chain can regain a jump.
	key := gapKey{IPTablesLegacy, f.netfilter, table}
	last := k.gaps[key]
	onlyServicesChanged := size.builtIn == last.size.builtIn && !slices.ContainsFunc(last.absent, func(p part) bool { return p.target == "" }) &&
		size.rules > smallTable && size.rules >= last.size.rules*3/4 && time.Since(last.at) < rereadPeriod
	if size == last.size || onlyServicesChanged {
		return last.absent, nil
	}
	if err := save(ctx, f.program(IPTablesLegacy), table, func(line string) {
		absent = slices.DeleteFunc(absent, func(p part) bool {
			return strings.HasPrefix(line, "-A "+p.chain+" ") && (p.target == "" || strings.HasSuffix(line, " -j "+p.target))
		})
	}); err != nil {
		return nil, err
	}
	k.gaps[key] = gap{absent: absent, size: size, at: time.Now()}
	return absent, nil
}
