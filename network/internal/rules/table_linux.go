package rules

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables"

	"github.com/mooring-dev/mooring/network/footprint"
)

var table = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: footprint.Table}

// Table keeps our table in the caller's network namespace. The zero value is ready.
type Table struct{ applied Ruleset }

// Apply makes the table hold the Ruleset, in one transaction. It rewrites the chains only if they differ,
// or if another program has flushed them. A member that comes or goes changes one element of a map.
func (t *Table) Apply(want Ruleset) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("nftables: %w", err)
	}
	defer conn.CloseLasting() //nolint:errcheck // the transaction has been answered by then
	kubelets := &nftables.Set{Table: table, Name: kubeletMap, IsMap: true, KeyType: nftables.TypeIPAddr, DataType: nftables.TypeIPAddr}
	if reflect.DeepEqual(want.chains, t.applied.chains) && isIntact(conn, want.chains) {
		err = updateMap(conn, kubelets, t.applied.kubelets, want.kubelets)
	} else {
		err = rewrite(conn, kubelets, want)
	}
	if err == nil {
		err = conn.Flush()
	}
	if t.applied = want; err != nil {
		t.applied = Ruleset{}
		return fmt.Errorf("write the nftables table %s: %w", table.Name, err)
	}
	return nil
}

// isIntact counts the rules. It leaves out nodePortChain, whose match on conntrack the library cannot read back.
func isIntact(conn *nftables.Conn, chains []*chain) bool {
	return !slices.ContainsFunc(chains, func(c *chain) bool {
		if c.Name == nodePortChain {
			return false
		}
		present, err := conn.GetRules(table, &c.Chain)
		return err != nil || len(present) != len(c.rules)
	})
}

func rewrite(conn *nftables.Conn, kubelets *nftables.Set, want Ruleset) error {
	conn.DelTable(conn.AddTable(table)) // adding it first makes the deletion succeed whether or not it was there
	conn.AddTable(table)
	if want.kubelets != nil {
		if err := conn.AddSet(kubelets, elementsNotIn(want.kubelets, nil)); err != nil {
			return err
		}
	}
	for _, c := range want.chains {
		conn.AddChain(&c.Chain)
	}
	for _, c := range want.chains {
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &c.Chain, Exprs: rule})
		}
	}
	return nil
}

func updateMap(conn *nftables.Conn, set *nftables.Set, have, want map[netip.Addr]netip.Addr) error {
	if gone := elementsNotIn(have, want); len(gone) > 0 {
		if err := conn.SetDeleteElements(set, gone); err != nil {
			return err
		}
	}
	if added := elementsNotIn(want, have); len(added) > 0 {
		return conn.SetAddElements(set, added)
	}
	return nil
}

func elementsNotIn(all, except map[netip.Addr]netip.Addr) (elements []nftables.SetElement) {
	for key, value := range all {
		if except[key] != value {
			elements = append(elements, nftables.SetElement{Key: key.AsSlice(), Val: value.AsSlice()})
		}
	}
	return elements
}
