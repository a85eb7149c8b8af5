package install_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
)

var (
	metricName = regexp.MustCompile(`\b(mooring|process)_\w+`)
	// usedLabels finds the label of a matcher, or those of a by or an on.
	usedLabels = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"|\b(?:by|on) \(([^)]+)\)`)

	grafanaVariables = strings.NewReplacer("$site", ".*", "$__rate_interval", "1m")
)

// TestMonitoring has a real Prometheus scrape what the chart's PodMonitors select, and run the chart's queries.
func TestMonitoring(t *testing.T) {
	c := newCluster(t)
	expect.Must(t, c.ApplyFile(t.Context(), "manifests/testdata/monitoring-crds.yaml"))
	c.withProvider()
	outside := c.addOutside()
	c.helm("install", "mooring", c.Checkout("manifests/chart"), "--values="+c.file(`
config: {roles: [{fromLabel: nodeGroup}]}
sites: {factory: {nodeSelector: {matchLabels: {where: factory}}}}
monitoring: {podMonitors: true, alerts: true, dashboard: true, interval: 1s}
`))
	c.awaitServed("echo", outside)
	c.awaitRollout()
	p := c.startPrometheus()
	p.await(`count(up{job="mooring-agent"} == 1) == 2 and count(up{job="mooring-coordinator"} == 1) == 2`)

	t.Log("every panel has data")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	expect.Must(t, json.Unmarshal([]byte(c.kubectl("get", namespace, "configmap/mooring-dashboard", `--output=jsonpath={.data.mooring\.json}`)), &dashboard))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, grafanaVariables.Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	// The pod network's panels have data only once a Site has opted in, which follows below.
	isAboutNetwork := func(query string) bool { return strings.Contains(query, "mooring_nodes_pod_network") }
	for _, query := range slices.DeleteFunc(slices.Clone(queries), isAboutNetwork) {
		p.await(query)
	}

	t.Log("no alert is pending in a healthy cluster, and real faults raise theirs")
	p.awaitAlerts()
	c.kubectl("patch", "site/factory", "--type=merge", `--patch={"spec":{"nodeSelector":{"matchLabels":{"where":"factroy"}}}}`)
	expect.Must(t, c.Apply(t.Context(), "{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: broken}, spec: {nodeCIDRs: [10.0.0.0/99]}}"))
	p.awaitAlerts("MooringBrakeEngaged", "MooringSiteNotReady")
	c.kubectl("patch", namespace, "configmap/"+api.ConfigName, "--type=merge",
		`--patch={"metadata":{"annotations":{"mooring.dev/paused":"true"}},"data":{"config.yaml":"roleMode: always"}}`)
	p.awaitAlerts("MooringBrakeEngaged", "MooringConfigInvalid", "MooringPaused", "MooringSiteNotReady")

	t.Log("every query names only metrics and labels that exist")
	// Two metrics have series only while a Service is at fault, and a node is unchecked.
	c.kubectl("patch", namespace, "configmap/"+api.ConfigName, "--type=merge",
		`--patch={"metadata":{"annotations":null},"data":{"config.yaml":"checks: {services: [{namespace: default, name: missing}]}\npodNetwork: {providerCIDRs: [10.244.0.0/16]}"}}`)
	p.await("mooring_service_fault_nodes")
	expect.Must(t, c.Apply(t.Context(), "{apiVersion: v1, kind: Node, metadata: {name: silent, labels: {where: factroy}}}"))
	defer c.kubectl("delete", "node/silent")
	c.kubectl("patch", "site/factory", "--type=merge", `--patch={"spec":{"podNetwork":{"enabled":true}}}`)
	for _, query := range queries {
		if isAboutNetwork(query) {
			p.await(query)
		}
	}
	rules, err := p.rules(t.Context())
	expect.Must(t, err)
	for _, rule := range rules {
		queries = append(queries, rule.Query)
	}
	for _, query := range queries {
		p.checkNames(query)
	}

	t.Log("the manual lists every metric")
	manual, err := os.ReadFile(c.Checkout("docs/metrics.md"))
	expect.Must(t, err)
	var families map[string]json.RawMessage
	expect.Must(t, p.get(t.Context(), "metadata", &families))
	for name := range families {
		if !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") && !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/metrics.md does not list %s", name)
		}
	}

	t.Log("no log holds a token")
	for _, pod := range slices.Concat(c.pods(api.AgentName), c.pods(api.CoordinatorName)) {
		log := c.kubectl("logs", namespace, pod.Name)
		if log == "" || strings.Contains(log, "eyJhbGci") { // how every JWT begins
			t.Errorf("the log of %s is empty, or holds a token:\n%s", pod.Name, log)
		}
	}

	c.kubectl("scale", namespace, "deployment/"+api.CoordinatorName, "--replicas=0")
	p.awaitAlerts("MooringNoLeader")
}

// checkNames catches a query that is empty not because all is well, but because a name has changed.
func (p prometheus) checkNames(query string) {
	p.t.Helper()
	present := map[string]bool{}
	for _, name := range metricName.FindAllString(query, -1) {
		for _, series := range p.await(name) {
			for label := range series {
				present[label] = true
			}
		}
	}
	for _, match := range usedLabels.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(match[1]+match[2], ", ") {
			if !present[label] {
				p.t.Errorf("no series has the label %s: %s", label, query)
			}
		}
	}
}

// awaitAlerts waits until these alerts, and no others, are pending or firing.
func (p prometheus) awaitAlerts(want ...string) {
	p.t.Helper()
	expect.Eventually(p.t, fmt.Sprint("the alerts ", want), func(ctx context.Context) error {
		rules, err := p.rules(ctx)
		if err != nil {
			return err
		}
		var active []string
		for _, rule := range rules {
			if rule.Health != "ok" {
				return fmt.Errorf("%s is %s: %s", rule.Name, rule.Health, rule.LastError)
			}
			if rule.State != "inactive" {
				active = append(active, rule.Name)
			}
		}
		if slices.Sort(active); !slices.Equal(active, want) {
			return fmt.Errorf("active: %v", active)
		}
		return nil
	})
}
