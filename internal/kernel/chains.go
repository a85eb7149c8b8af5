package kernel

import (
	"maps"
	"slices"
	"strings"
)

const (
	servicesChain    = "KUBE-SERVICES"
	markMasqChain    = "KUBE-MARK-MASQ"
	postroutingChain = "KUBE-POSTROUTING"
	forwardChain     = "KUBE-FORWARD"
)

// These are kube-proxy's chains. KUBE-FIREWALL is left out, because the kubelet uses it too.
var (
	proxyChains = []string{
		servicesChain, markMasqChain, postroutingChain,
		"KUBE-EXTERNAL-SERVICES", "KUBE-NODEPORTS", forwardChain, "KUBE-PROXY-FIREWALL", "KUBE-PROXY-CANARY",
	}
	proxyChainPrefixes = []string{"KUBE-SVC-", "KUBE-SVL-", "KUBE-SEP-", "KUBE-EXT-", "KUBE-FW-"}
	builtInChains      = []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}
)

func isProxyChain(chain string) bool {
	const hashLen = 16
	return slices.Contains(proxyChains, chain) || slices.ContainsFunc(proxyChainPrefixes, func(prefix string) bool {
		return len(chain) == len(prefix)+hashLen && strings.HasPrefix(chain, prefix)
	})
}

// removal reads the output of iptables-save for one table, and builds the script that removes kube-proxy's rules.
type removal struct {
	chains []string
	// jumps holds kube-proxy's rules in the built-in chains, by the chain that they jump to.
	jumps map[string][]string
	// referenced holds the chains that another program's rule jumps to, which therefore cannot be deleted.
	referenced map[string]bool
}

func newRemoval() *removal {
	return &removal{jumps: map[string][]string{}, referenced: map[string]bool{}}
}

func (r *removal) visit(line string) {
	if declaration, ok := strings.CutPrefix(line, ":"); ok {
		if chain, _, _ := strings.Cut(declaration, " "); isProxyChain(chain) {
			r.chains = append(r.chains, strings.Clone(chain))
		}
		return
	}
	rule, ok := strings.CutPrefix(line, "-A ")
	if !ok {
		return
	}
	chain, _, _ := strings.Cut(rule, " ")
	if isProxyChain(chain) {
		return
	}
	words := strings.Fields(rule)
	if len(words) < 3 {
		return
	}
	verb, target := words[len(words)-2], words[len(words)-1]
	switch {
	case verb != "-j" && verb != "-g" || !isProxyChain(target):
	case slices.Contains(builtInChains, chain) && target != markMasqChain && strings.Contains(rule, `--comment "kubernetes `):
		r.jumps[target] = append(r.jumps[target], rule)
	default:
		r.referenced[target] = true
	}
}

// script returns the input for iptables-restore --noflush, or "" if there is nothing to do. A referenced chain
// is flushed but not deleted.
func (r *removal) script(table string) string {
	chains, jumps := slices.Clone(r.chains), maps.Clone(r.jumps)
	if r.referenced[markMasqChain] {
		// The portmap plugin can be configured to masquerade through these two chains. They hold no rule for a
		// particular Service, so they can be left as they are.
		chains = slices.DeleteFunc(chains, func(chain string) bool { return chain == markMasqChain || chain == postroutingChain })
		delete(jumps, postroutingChain)
	}
	if len(chains) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString("*" + table + "\n")
	for _, chain := range chains {
		b.WriteString(":" + chain + " - [0:0]\n") // declaring a chain empties it
	}
	for _, target := range slices.Sorted(maps.Keys(jumps)) {
		for _, rule := range jumps[target] {
			b.WriteString("-D " + rule + "\n")
		}
	}
	for _, chain := range chains {
		if !r.referenced[chain] {
			b.WriteString("-X " + chain + "\n")
		}
	}
	return b.String() + "COMMIT\n"
}
