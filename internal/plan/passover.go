package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Probe is what the coordinator found at an address. The zero value means that it did not try.
type Probe int8

// The results of a probe.
const (
	ProbeAnswers Probe = iota + 1
	ProbeNoAnswer
	// ProbeWrongCertificate means that a server answered, but not with the cluster's certificate for that name.
	ProbeWrongCertificate
)

// PassOver returns the discovered addresses that should give way to a later one, which answers.
//
// The coordinator is not on the nodes' network: a public address may be closed to it, and an endpoint closed
// to them. So a failed probe alone only decides in favour of the address in use, or of cluster-info, which
// is meant for nodes. Any other successor needs evidence that the failure is not the coordinator's own.
func (c *Cluster) PassOver(probes map[state.APIServer]Probe) []state.APIServer {
	var passed []state.APIServer
	servers, current := c.DiscoveredAddresses(), c.CurrentAddress()
	for i, server := range servers {
		if probes[server] == ProbeAnswers {
			break
		}
		answering := slices.DeleteFunc(slices.Clone(servers[i+1:]), func(s state.APIServer) bool { return probes[s] != ProbeAnswers })
		var passOver bool
		switch works, fails := c.proxiesOn(server); {
		case len(answering) == 0:
			passOver = slices.ContainsFunc(c.Addresses.PassedOver, server.Same) // the probes say nothing new
		case answering[0].Same(c.Addresses.ClusterInfo) || slices.ContainsFunc(answering, current.Same):
			passOver = true
		default:
			passOver = !works && (fails || probes[server] == ProbeWrongCertificate)
		}
		if passOver {
			passed = append(passed, server)
		}
	}
	return passed
}

// CurrentAddress returns the discovered address that was last chosen, or the zero value.
func (c *Cluster) CurrentAddress() state.APIServer {
	known := slices.Concat(c.Published.APIServers, c.addressesInUse())
	if i := slices.IndexFunc(known, isDiscovered); i >= 0 {
		return known[i]
	}
	return state.APIServer{}
}

// proxiesOn reports whether a proxy has synced through the address, and whether online nodes wait for one that has not.
func (c *Cluster) proxiesOn(server state.APIServer) (works, fails bool) {
	for _, site := range c.Sites {
		if status := site.Status; status.APIServer == server.URL && status.Managed > 0 {
			ready := meta.FindStatusCondition(status.Conditions, string(v1alpha1.ConditionReady))
			works = works || status.Synced > 0
			fails = fails || ready != nil && ready.Reason == string(v1alpha1.ReasonNodesUnserved)
		}
	}
	return works, fails
}
