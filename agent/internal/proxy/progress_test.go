package proxy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestProgress(t *testing.T) {
	syncs := func(family string, queued, last, failures int) string {
		return fmt.Sprintf("%[1]s{ip_family=%[4]q} %[5]d\n%[2]s{ip_family=%[4]q} %[6]d\n%[3]s{ip_family=%[4]q} %[7]d\n",
			iptablesFailuresMetric, queuedMetric, lastSyncMetric, family, failures, queued, last)
	}
	requests := func(method, code string, count int) string {
		return fmt.Sprintf("%s{code=%q,host=\"api:443\",method=%q} %d\n", requestsMetric, code, method, count)
	}
	synced := syncs("IPv4", 1, 2, 0)
	idle := synced + requests("GET", "200", 4)

	// The samples are a minute apart.
	for name, tc := range map[string]struct {
		samples        []string
		refusal, stuck string
	}{
		"idle": {samples: []string{idle, idle, idle, idle}},
		"so busy that a change always waits": {
			samples: []string{syncs("IPv4", 3, 2, 0), syncs("IPv4", 5, 4, 0), syncs("IPv4", 7, 6, 1), syncs("IPv4", 9, 8, 1)}},
		"one slow sync":     {samples: []string{synced, syncs("IPv4", 3, 2, 0), syncs("IPv4", 4, 2, 0)}},
		"a sync that hangs": {samples: []string{syncs("IPv4", 3, 2, 0), syncs("IPv4", 4, 2, 0), syncs("IPv4", 4, 2, 0)}, stuck: "no sync ends"},
		"restores fail":     {samples: []string{synced, syncs("IPv4", 3, 2, 1), syncs("IPv4", 3, 2, 3)}, stuck: "iptables-restore fails"},
		"they fail in a family that the node does not use": {
			samples: []string{synced + syncs("IPv6", 1, 0, 1), synced + syncs("IPv6", 1, 0, 3), synced + syncs("IPv6", 1, 0, 5)}},
		"one metric for both families": {samples: []string{syncs("", 3, 2, 1), syncs("", 3, 2, 3)}, stuck: "iptables-restore fails"},

		"the address dies": {samples: []string{idle, idle + requests("GET", noReply, 4), idle + requests("GET", noReply, 4)}, refusal: noReply},
		"it comes back": {
			samples: []string{idle, idle + requests("GET", noReply, 4), synced + requests("GET", "200", 5) + requests("GET", noReply, 6)}},
		"the token is refused":       {samples: []string{idle, idle + requests("GET", "401", 1)}, refusal: "401"},
		"its role is taken away":     {samples: []string{idle, idle + requests("GET", "403", 1)}, refusal: "403"},
		"it never could read a kind": {samples: []string{idle + requests("GET", "403", 1), idle + requests("GET", "403", 3)}},
		"the cluster lacks a kind":   {samples: []string{idle, idle + requests("GET", "404", 3)}},
		"it may not write Events":    {samples: []string{idle, idle + requests("POST", "403", 3)}},
		"it may read only its Node":  {samples: []string{syncs("IPv4", 1, 0, 0) + requests("GET", "200", 2) + requests("GET", "403", 2)}, refusal: "403"},
	} {
		var p progress
		for i, metrics := range tc.samples {
			s, err := parseMetrics(strings.NewReader(metrics))
			expect.Must(t, err)
			s.at = time.Unix(1e9, 0).Add(time.Duration(i) * time.Minute)
			p.observe(s)
		}
		stuck := p.stuckSync(facts.ModeIPTables, []facts.Family{facts.IPv4}, defaultPeriods)
		if p.refusal != tc.refusal || !strings.Contains(stuck, tc.stuck) || tc.stuck == "" && stuck != "" {
			t.Errorf("%s: got %q and %q, want %q and %q", name, p.refusal, stuck, tc.refusal, tc.stuck)
		}
	}
}
