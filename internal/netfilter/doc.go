// Package netfilter finds the rules that stop a packet, in nftables and in both back ends of iptables. The
// kernel's own tracing needs a rule to be added, so this package reads the rules and evaluates them instead.
//
// A condition that cannot be evaluated, such as a rate limit or an ipset, is neither true nor false, and makes
// what depends on it uncertain. kube-proxy's Service chains are not read, so the cost hardly grows with the
// number of Services.
package netfilter
