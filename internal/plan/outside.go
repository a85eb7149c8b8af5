package plan

import (
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/provider"
)

// NotOutside says why Mooring must not remove the node from the cluster, or returns "" if it may.
// A joined node is outside whatever else it says of itself, so a stolen machine cannot hide behind a provider's label.
func (n *Node) NotOutside() string {
	if n.Joined() {
		return ""
	}
	if label, found := provider.Marker(n.Labels.Set()); found {
		return "is the provider's, by its label " + label
	}
	if n.Labels.Get(api.LabelOutside) == "" && n.Labels.Get(api.LabelSite) == "" {
		return "neither joined through Mooring nor has been in a Site"
	}
	return ""
}
