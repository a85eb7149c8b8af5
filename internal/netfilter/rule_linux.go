package netfilter

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxRuleText bounds the text of a rule, because it ends up in an annotation.
const maxRuleText = 200

// RuleID identifies a rule, or a chain's policy, from one Walk to the next.
type RuleID struct {
	family       uint8
	legacy       bool
	table, chain string
	// id is the handle in nftables and the position in iptables-legacy. It is 0 for the policy.
	id uint64
}

// Rule is a rule, or a chain's policy.
type Rule struct {
	RuleID
	iptables    bool
	position    int
	expressions attributes
}

// Table returns the name of the rule's table.
func (r Rule) Table() string { return r.table }

// IsPolicy reports whether this is a chain's policy.
func (r Rule) IsPolicy() bool { return r.id == 0 }

// Program returns the iptables that lists the rule, such as ip6tables-nft, or "" for a native rule of nftables.
func (r Rule) Program() string {
	switch {
	case r.legacy:
		return r.familyName() + "tables-legacy"
	case r.iptables:
		return r.familyName() + "tables-nft"
	}
	return ""
}

func (r Rule) familyName() string {
	return map[uint8]string{unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_INET: "inet"}[r.family]
}

// Describe names the rule, its chain and its table, in the terms of the program that would list it.
func (r Rule) Describe(ctx context.Context) string {
	family, program := r.familyName(), r.Program()
	inIPTables := fmt.Sprintf("chain %s of table %s (%s)", r.chain, r.table, program)
	inNFTables := fmt.Sprintf("chain %s of table %s %s (nftables)", r.chain, family, r.table)
	switch {
	case r.id == 0 && r.iptables:
		return "the policy DROP of " + inIPTables
	case r.id == 0:
		return "the policy drop of " + inNFTables
	case r.iptables:
		if text, ok := r.list(ctx, program); ok {
			return fmt.Sprintf("the rule `%s` in %s", shorten(text), inIPTables)
		}
	}
	if r.legacy {
		return fmt.Sprintf("rule %d in %s", r.position, inIPTables)
	}
	return fmt.Sprintf("the rule `%s` (handle %d) in %s", shorten(render(r.expressions, r.family)), r.id, inNFTables)
}

// list has iptables print the rule. That fails if a newer iptables, or nft, has written to the table.
func (r Rule) list(ctx context.Context, program string) (string, bool) {
	for _, folder := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(folder + program); err == nil {
			out, err := exec.CommandContext(ctx, path, "--wait", "2", "-t", r.table, "-S", r.chain, strconv.Itoa(r.position)).Output()
			text, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "-A "+r.chain+" ")
			return text, ok && err == nil
		}
	}
	return "", false
}

// shorten cuts out the middle, because a rule's verdict is at its end.
func shorten(text string) string {
	if len(text) > maxRuleText {
		text = text[:maxRuleText/2] + " ... " + text[len(text)-maxRuleText/2:]
	}
	return strings.ToValidUTF8(text, "")
}
