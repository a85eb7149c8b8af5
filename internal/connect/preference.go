package connect

import (
	"slices"

	"github.com/mooring-dev/mooring/api/state"
)

// preference ranks the addresses at which the API server may be.
type preference struct {
	flag           state.APIServer // zero if not set
	inCluster      state.APIServer
	inClusterFirst bool
}

// rank returns the addresses to try, best first and without duplicates.
func (p preference) rank(published state.State, site string) []state.APIServer {
	all := published.Candidates(site)
	switch {
	case p.flag.URL != "" && p.inClusterFirst:
		all = []state.APIServer{p.flag}
	case p.flag.URL != "":
		// The flag replaces the discovered addresses, but the spec.apiServer of the node's Site still comes first.
		notFromSite := func(a state.APIServer) bool { return a.Source != state.SourceSite }
		own := slices.DeleteFunc([]state.APIServer{published.Sites[site], published.Fallbacks[site]}, notFromSite)
		others := state.State{Sites: published.Sites, Fallbacks: published.Fallbacks}.Candidates("")
		all = slices.Concat(own, []state.APIServer{p.flag}, slices.DeleteFunc(others, notFromSite))
	case p.inClusterFirst:
		all = slices.Insert(all, 0, p.inCluster)
	default:
		all = append(all, p.inCluster)
	}
	return state.State{APIServers: all}.Candidates("")
}
