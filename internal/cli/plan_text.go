package cli

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func (r *planReport) text(p *screen.Printer) {
	if !r.Planned {
		p.Linef("There is no plan: it would rest on what could not be read.")
		return
	}
	if r.Config.Error != "" || len(r.Config.Warnings) > 0 {
		p.Linef("%s: %s", screen.Bold("Config"), configText(r.Config))
		for _, remark := range append([]string{r.Config.Error}, r.Config.Warnings...) {
			if remark != "" {
				p.Linef("  %s %s", screen.Warning("!"), screen.Lines(remark))
			}
		}
		p.Linef("")
	}
	for _, site := range r.Sites {
		site.print(p)
		p.Linef("")
	}
	var changed, starts, stops, moves, undecided int
	for _, n := range r.Nodes {
		p.Linef("%s", screen.Bold("Node "+n.Name))
		n.print(p)
		for _, w := range n.Warnings {
			p.Linef("  %s %s", screen.Warning("! "+w.Reason+":"), w.Message)
		}
		p.Linef("")
		if len(n.Labels)+len(n.Taints) > 0 || n.LiftGate || n.reasonChanges {
			changed++
		}
		switch {
		case !n.From.Managed && n.To.Managed:
			starts++
		case n.From.Managed && !n.To.Managed:
			stops++
		case n.moves():
			moves++
		case n.awaitsFacts() || n.Delayed:
			undecided++
		}
	}
	if !r.Differs {
		p.Linef("Nothing would change.")
		return
	}
	p.Linef("%s would change. The managed proxy would start on %s, stop on %s, and change Site on %s.", plural(changed, "node"), starts, stops, moves)
	if undecided > 0 {
		p.Linef("It would start on %s more later, unless another proxy is found there.", undecided)
	}
}

func (site siteChange) print(p *screen.Printer) {
	action := map[simulate.Action]string{simulate.Create: " (new)", simulate.Update: " (changed)", simulate.Delete: " (deleted)"}[site.Action]
	p.Linef("%s%s: %s, %s with the managed proxy", screen.Bold("Site "+site.Name), action, plural(site.Nodes, "node"), site.Managed)
	if ds := site.DaemonSet; ds.Action != "" {
		p.Linef("  %s DaemonSet %s", strings.ToLower(string(ds.Action)), api.DaemonSetName(site.Name))
		for _, change := range ds.Changes {
			printChange(p, change)
		}
		if ds.Trial {
			p.Linef("  The change is tried on one node first, and rolled back if it fails.")
		}
		if site.Paused {
			p.Linef("  It waits for kubectl mooring resume.")
		}
	}
	if site.JoinTaints != nil {
		p.Linef("  Taints of a machine that joins: %s", cmp.Or(strings.Join(*site.JoinTaints, ", "), "none"))
	}
	if site.Held > 0 {
		p.Linef("  %s the brake %s %s until kubectl mooring approve %s", screen.Bad("! Held:"), site.held.hold, plural(site.Held, "node"), site.Name)
	}
	for _, problem := range site.Problems {
		p.Linef("  %s %s", screen.Warning("! "+problem.Reason+":"), problem.Message)
	}
}

func taintTexts(taints []corev1.Taint) []string {
	texts := []string{}
	for _, t := range taints {
		texts = append(texts, t.ToString())
	}
	return texts
}

func printTaintChange(p *screen.Printer, c simulate.Change) {
	key, effect, _ := strings.Cut(c.Key, ":")
	text := func(value *string) string {
		return (&corev1.Taint{Key: key, Value: *value, Effect: corev1.TaintEffect(effect)}).ToString()
	}
	if c.From != nil {
		p.Linef("  %s", screen.Bad("- the taint "+text(c.From)))
	}
	if c.To != nil {
		p.Linef("  %s", screen.Good("+ the taint "+text(c.To)))
	}
}

func (n nodeChange) print(p *screen.Printer) {
	for _, change := range n.Labels {
		printChange(p, change)
	}
	for _, change := range n.Taints {
		printTaintChange(p, change)
	}
	if n.LiftGate {
		p.Linef("  %s", screen.Bad("- the taint "+api.TaintServicesNotReady))
	}
	if n.reasonChanges {
		p.Linef("  %s: %s (%s)", reasonText(n.From.Reason, n.To.Reason), n.Evidence, reasonAdvice(n.To.Reason).Docs)
	}
	if n.awaitsFacts() {
		p.Linef("  Ours starts once the agent reports that no other proxy is here.")
	}
	if n.Delayed {
		p.Linef("  Ours starts once that proxy has been away for kubeProxy.takeoverDelay.")
	}
	if n.Paused {
		p.Linef("  It waits for kubectl mooring resume.")
	}
}
