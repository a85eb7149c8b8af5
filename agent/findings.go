package agent

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/agent/internal/cloud"
	"github.com/mooring-dev/mooring/agent/internal/labels"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/version"
)

const maxMessageBytes = 400

// findings holds the latest result from each source of facts.
type findings struct {
	bootID      string
	bootErr     error
	providerID  string
	cloud       cloud.Sources
	labels      labels.Result
	proxies     proxyFindings
	checks      []facts.Check
	overlap     overlapFindings
	lostAddress netip.Addr
}

// document returns the facts, which always fit facts.MaxBytes.
func (f findings) document() *facts.Facts {
	doc := &facts.Facts{
		Version:           facts.Version,
		BootID:            f.bootID,
		AgentVersion:      version.String(),
		Proxies:           f.proxies.Proxies,
		Labels:            f.labels.Labels,
		Checks:            f.checks,
		ServiceOverlap:    f.overlap.Overlap,
		LostAddress:       f.lostAddress,
		ManagedDataplanes: f.proxies.Managed,
		ForeignBeforeBoot: f.proxies.foreignBeforeBoot,
	}
	if len(doc.ManagedDataplanes) > 0 {
		doc.ManagedNodeUID = f.proxies.managedNodeUID
	}
	warn := func(source facts.Source, messages ...string) {
		for _, message := range messages {
			message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "?")
			doc.Warnings = append(doc.Warnings, facts.Warning{Source: source, Message: message})
		}
	}
	if f.bootErr != nil {
		warn(facts.SourceBootID, f.bootErr.Error())
	}
	if f.proxies.err != nil {
		warn(facts.SourceProxies, f.proxies.err.Error())
	}
	if f.overlap.warning != "" {
		warn(facts.SourceOverlap, f.overlap.warning)
	}
	var cloudProblems []string
	doc.Cloud, cloudProblems = f.cloud.Identify(f.providerID)
	warn(facts.SourceCloud, cloudProblems...)
	warn(facts.SourceLabels, f.labels.Warnings...)
	shrink(doc)
	return doc
}

// shrink drops warnings and checks until the document fits. The other fields always fit by themselves.
func shrink(doc *facts.Facts) {
	const minWarnings = 3
	for len(doc.Encode()) > facts.MaxBytes && len(doc.Warnings)+len(doc.Checks) > 0 {
		if len(doc.Warnings) > minWarnings || len(doc.Checks) == 0 {
			doc.Warnings = doc.Warnings[:len(doc.Warnings)-1]
			continue
		}
		// Keep the first check, the API server's, because the startup gate waits for it, and any that keeps the
		// neighbour running. Of the others, drop the passing ones first.
		drop := len(doc.Checks) - 1
		for i, check := range slices.Backward(doc.Checks) {
			if i > 0 && check.Cause == api.CauseReachable && !check.NeedsNeighbour() {
				drop = i
				break
			}
		}
		doc.Checks = slices.Delete(slices.Clone(doc.Checks), drop, drop+1)
	}
}
