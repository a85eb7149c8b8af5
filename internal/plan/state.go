package plan

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
)

const (
	minCheckSeconds = 10
	// maxChecksPerSecond limits all agents' checks of the API server together. With jitter they stay under 50.
	maxChecksPerSecond = 45
)

// PlanState returns what mooring-state should say, in a cluster of so many nodes.
func (snap *Snapshot) PlanState(nodes int) state.State {
	s := state.State{
		Version:              state.Version,
		APIServers:           append([]state.APIServer{}, snap.apiServers...),
		Sites:                map[string]state.APIServer{},
		CheckIntervalSeconds: minCheckSeconds,
		CheckServices:        snap.Config.Checks.Services,
		LastGoodConfig:       snap.Config.Data,
		ConfigError:          snap.Config.Error,
		ConfigWarnings:       snap.Config.Warnings,
		Settings:             snap.Settings,
	}
	for name, site := range snap.sites {
		if earlier, known := snap.Published.Sites[name]; known && (site.apiServer.URL == "" || snap.paused(name)) {
			s.Sites[name] = earlier
		} else if rollout := site.Status.Rollout; rollout.Failed != nil && rollout.LastGood != nil && rollout.LastGood.APIServer != "" {
			s.Sites[name], _ = state.NewAPIServer(rollout.LastGood.APIServer, rollout.LastGood.APIServerSource) // the agents go back with the proxies
		} else if site.apiServer.URL != "" {
			s.Sites[name] = site.apiServer
		}
	}
	s.SkippedChecks, s.SiteSkippedChecks = snap.skippedChecks()
	// Each change is sent to every agent, so the interval only doubles or halves, and halves with hysteresis.
	checks := nodes * max(1, len(snap.Addresses.ClusterIPs))
	for checks > maxChecksPerSecond*s.CheckIntervalSeconds {
		s.CheckIntervalSeconds *= 2
	}
	if earlier := snap.Published.CheckIntervalSeconds; earlier == 2*s.CheckIntervalSeconds && 3*checks > maxChecksPerSecond*earlier {
		s.CheckIntervalSeconds = earlier
	}
	return s
}

// skippedChecks returns what the config switches off, and the same for each Site that differs from it.
func (snap *Snapshot) skippedChecks() (state.SkippedChecks, map[string]state.SkippedChecks) {
	on := snap.Config.Checks
	common, sites := state.SkippedChecks{DNS: !on.DNS, OtherNode: !on.OtherNode}, map[string]state.SkippedChecks{}
	for name, site := range snap.sites {
		own := state.SkippedChecks{DNS: !ptr.Deref(site.Spec.Checks.DNS, on.DNS), OtherNode: !ptr.Deref(site.Spec.Checks.OtherNode, on.OtherNode)}
		if own != common {
			sites[name] = own
		}
	}
	return common, sites
}

// ConfigEvents returns an Event for each config error or warning that the earlier state lacked, and for a new config.
func ConfigEvents(earlier, next state.State) []Event {
	var events []Event
	switch {
	case next.ConfigError != "" && next.ConfigError != earlier.ConfigError:
		inEffect := "The last good config stays in effect: "
		if next.LastGoodConfig == nil {
			inEffect = "The defaults stay in effect: "
		}
		events = append(events, Event{Warning: true, Reason: string(api.ConfigRefused), Message: inEffect + next.ConfigError})
	case next.ConfigError == "" && next.LastGoodConfig != nil && (earlier.ConfigError != "" || !maps.Equal(next.LastGoodConfig, earlier.LastGoodConfig)):
		events = append(events, Event{Reason: string(api.ConfigApplied), Message: "The config is in effect"})
	}
	for _, warning := range next.ConfigWarnings {
		if !slices.Contains(earlier.ConfigWarnings, warning) {
			events = append(events, Event{Warning: true, Reason: string(api.ConfigRuleIgnored), Message: warning})
		}
	}
	return events
}
