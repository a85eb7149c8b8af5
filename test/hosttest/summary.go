package hosttest

import (
	"strings"

	"github.com/mooring-dev/mooring/api/facts"
)

// Summary writes proxies as tests expect them: "our live iptables nft, stale nftables, cilium installed".
// A problem comes last in its entry.
func Summary(proxies []facts.Proxy) string {
	if proxies == nil {
		return "unknown"
	}
	var entries []string
	for _, p := range proxies {
		words := []string{string(p.Name), string(p.State), string(p.Mode), string(p.Backend), string(p.Problem)}
		switch {
		case p.Managed:
			words[0] = "our"
		case p.Name == facts.KubeProxy:
			words[0] = ""
		}
		entries = append(entries, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return strings.Join(entries, ", ")
}
