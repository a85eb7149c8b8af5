package manifests_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

func TestAlerts(t *testing.T) {
	const cases = "testdata/alerts_test.yaml"
	rules, err := os.ReadFile("chart/monitoring/alerts.yaml")
	expect.Must(t, err)
	tested, err := os.ReadFile(cases)
	expect.Must(t, err)
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
		name := match[1]
		if !strings.Contains(string(tested), "- alertname: "+name+"\n") {
			t.Errorf("%s has no case in %s", name, cases)
		}
		// The manual's own test checks that the heading is there.
		if !strings.Contains(string(rules), "/docs/metrics.md#"+strings.ToLower(name)+"\n") {
			t.Errorf("%s has no runbook_url of its own", name)
		}
	}

	if _, err := exec.LookPath("promtool"); err != nil {
		expect.Skip(t, "promtool, of the package prometheus")
	}
	if out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", cases).CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}
