package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// shortList joins the first five items, and says how many more there are.
func shortList(items []string) string {
	const most = 5
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// plural returns a number with its noun, such as "1 node" or "2 nodes".
func plural[N int | int32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// age returns the time since t as kubectl prints it. This machine's clock may be behind the cluster's.
func age(t time.Time) string { return duration.HumanDuration(max(0, time.Since(t))) }

// withAge formats the age of t, or returns "" if t is unknown.
func withAge(format string, t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf(format, age(t))
}

func orDash[S ~string](s S) screen.Text { return screen.Plain(cmp.Or(s, "-")) }

func number(n int32) screen.Text { return screen.Plain(fmt.Sprint(n)) }

// sentence capitalizes a clause and ends it with a full stop.
func sentence(clause string) string {
	if clause == "" {
		return ""
	}
	return strings.ToUpper(clause[:1]) + strings.TrimSuffix(clause[1:], ".") + "."
}

func reachabilityText(r simulate.Reach) screen.Text {
	switch r.Status {
	case "":
		return orDash("")
	case metav1.ConditionTrue:
		return screen.Good(r.Cause)
	case metav1.ConditionFalse:
		return screen.Bad(r.Cause)
	}
	return screen.Warning(r.Cause)
}

// reasonText shows "stored -> planned" if the coordinator has not yet written the planned reason to the Node.
func reasonText(stored, planned api.Reason) screen.Text {
	if stored != "" && stored != planned {
		return screen.Warning(stored + " -> " + planned)
	}
	return orDash(planned)
}

func rolesOf(n *simulate.Node) []string {
	roles := []string{}
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		if role, isRole := strings.CutPrefix(key, api.RolePrefix); isRole {
			roles = append(roles, role)
		}
	}
	return roles
}

func proxyText(p facts.Proxy) string {
	name := string(p.Name)
	if p.Managed {
		name = "mooring"
	}
	if p.Mode != "" {
		name += "/" + string(p.Mode)
	}
	return name
}

// runningProxies names the Service proxies that are live or starting. A nil list means that they are unknown.
func runningProxies(proxies []facts.Proxy) string {
	if proxies == nil {
		return "unknown"
	}
	var running []string
	for _, p := range proxies {
		switch p.State {
		case facts.Live:
			running = append(running, proxyText(p))
		case facts.Starting:
			running = append(running, proxyText(p)+"(starting)")
		}
	}
	return cmp.Or(strings.Join(slices.Compact(running), ","), "none")
}

func printChange(p *screen.Printer, c simulate.Change) {
	switch {
	case c.From == nil:
		p.Linef("  %s", screen.Good("+ "+c.Key+"="+*c.To))
	case c.To == nil:
		p.Linef("  %s", screen.Bad("- "+c.Key+"="+*c.From))
	default:
		p.Linef("  %s", screen.Warning("~ "+c.Key+": "+*c.From+" -> "+*c.To))
	}
}
