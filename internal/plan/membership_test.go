package plan_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

func readdress(n *corev1.Node, ips ...string) {
	n.Status.Addresses = nil
	for _, ip := range ips {
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
}

func TestWhatMovesANodeToAnotherSite(t *testing.T) {
	type step func(*world, *corev1.Node)
	address := func(ips ...string) step { return func(_ *world, n *corev1.Node) { readdress(n, ips...) } }
	label := func(key, value string) step { return func(_ *world, n *corev1.Node) { n.Labels[key] = value } }
	site := func(name, spec string) step { return func(w *world, _ *corev1.Node) { w.site(name, spec) } }
	reports := func(cloud facts.Provider, hostLabels set) step {
		return func(_ *world, n *corev1.Node) {
			report(n, facts.Facts{Cloud: &facts.Cloud{Provider: cloud}, Proxies: theirs(facts.Live).Proxies, Labels: hostLabels})
		}
	}
	both := func(a, b step) step { return func(w *world, n *corev1.Node) { a(w, n); b(w, n) } }
	const nowhere, inLow, inHigh = "10.99.0.5", "10.30.0.5", "10.40.0.5"

	for name, test := range map[string]struct {
		steps []step
		// joined and other are where each kind of node ends, as SITE or SITE>HELD.
		joined, other string
	}{
		"DHCP moves it out of every range":     {[]step{address(nowhere)}, "home", ""},
		"DHCP moves it out and back":           {[]step{address(nowhere), address("10.20.0.9")}, "home", "home"},
		"it claims another range":              {[]step{address(inLow)}, "home>low", "home>low"},
		"it adds a range that outranks":        {[]step{address("10.20.0.5", inHigh)}, "home>high", "home>high"},
		"it adds a range, then drops its own":  {[]step{address("10.20.0.5", inLow), address(inLow)}, "home>low", "home>low"},
		"it leaves first, and then claims":     {[]step{address(nowhere), address(inHigh)}, "home>high", ">high"},
		"it drops its addresses first":         {[]step{address(), address(inHigh)}, "home>high", "home>high"},
		"it claims twice":                      {[]step{address(inHigh), address("10.40.0.6")}, "home>high", "home>high"},
		"it claims a host label":               {[]step{reports(facts.None, set{"rack": "r7"})}, "home>rack", "home>rack"},
		"it claims a cloud":                    {[]step{reports(facts.AWS, nil)}, "home>aws", "home>aws"},
		"it takes a claim back":                {[]step{address(inHigh), address("10.20.0.5")}, "home", "home"},
		"a claim, and another Site's change":   {[]step{address(inHigh), site("low", where("x")), site("new", where("y"))}, "home>high", "home>high"},
		"a claim, and a new setting there":     {[]step{address(inHigh), site("high", `{nodeCIDRs: [10.40.0.0/16], priority: 1, podCIDRs: [10.244.0.0/16]}`)}, "home>high", "home>high"},
		"a claim while a Site changes":         {[]step{both(address(inHigh), site("low", where("x")))}, "home>high", "home>high"},
		"the operator approves":                {[]step{address(inLow), label(api.LabelOutside, "low")}, "low", "low"},
		"the operator mistypes the approval":   {[]step{address(inLow), label(api.LabelOutside, "lwo")}, "home>low", "home>low"},
		"an approval is for one Site":          {[]step{address(inLow), label(api.LabelOutside, "low"), address(inHigh)}, "low>high", "low>high"},
		"the operator labels it":               {[]step{label("where", "labelled")}, "labelled", "labelled"},
		"the operator labels it after DHCP":    {[]step{address(nowhere), label("where", "labelled")}, "labelled", "labelled"},
		"a Site widens":                        {[]step{site("high", `{nodeCIDRs: [10.0.0.0/8], priority: 1}`)}, "high", "high"},
		"a Site is made for its new address":   {[]step{address(nowhere), site("new", `{nodeCIDRs: [10.99.0.0/16]}`)}, "new", "new"},
		"a Site is made for an old host label": {[]step{reports(facts.None, set{"rack": "r8"}), site("new", `{nodeSelector: {matchLabels: {rack: r8}}, priority: 1}`)}, "new", "new"},
		"its Site narrows":                     {[]step{site("home", `{nodeCIDRs: [10.21.0.0/16]}`)}, "", ""},
		"its Site narrows, and it claims":      {[]step{site("home", `{nodeCIDRs: [10.21.0.0/16]}`), address(inHigh)}, ">high", ">high"},
	} {
		t.Run(name, func(t *testing.T) {
			for kind, want := range (set{"joined": test.joined, "other": test.other}) {
				w := newWorld(t)
				w.configure(`syncLabels: [{regexp: rack}]`)
				w.site("home", byRange)
				w.site("low", `{nodeCIDRs: [10.30.0.0/16], priority: -1}`)
				w.site("high", `{nodeCIDRs: [10.40.0.0/16], priority: 1}`)
				for name, labels := range (set{"rack": "rack: r7", "aws": api.LabelCloud + ": aws", "labelled": "where: labelled"}) {
					w.site(name, `{nodeSelector: {matchLabels: {`+labels+`}}, priority: 1}`)
				}
				n := w.node("n", nil)
				if kind == "joined" {
					n.Labels[api.LabelJoined], n.Labels[api.LabelJoinedSite] = "true", "home"
				}
				reports(facts.None, nil)(w, n)
				w.settle()
				for _, step := range test.steps {
					step(w, n)
					w.settle()
					if writes := w.failOver() + w.wait(time.Hour); writes > 0 {
						t.Errorf("a new leader made %d writes", writes)
					}
				}
				got := n.Labels[api.LabelSite]
				if _, approval, held := strings.Cut(n.Annotations[api.AnnotationLabelWarnings], api.LabelOutside+"="); held {
					got += ">" + strings.TrimRight(approval, `"}]`)
				}
				if got != want || n.Labels[api.LabelOutside] == "" {
					t.Errorf("the %s node ends as %q, want %q; it has %v", kind, got, want, n.Labels)
				}
			}
		})
	}
}

func TestAJoinedNodeEntersOnlyItsTokensSite(t *testing.T) {
	w := newWorld(t)
	w.site("other", byRange)
	w.site("home", where("home"))
	w.node("n", set{api.LabelJoined: "true", api.LabelJoinedSite: "home"})
	w.node("orphan", set{api.LabelJoined: "true", api.LabelJoinedSite: "deleted"})
	w.node("older", set{api.LabelJoined: "true"})
	w.settle()
	w.expect("n", "home", api.ReasonManaged, true)
	w.expect("orphan", "", "", false)
	w.expect("older", "other", api.ReasonManaged, true) // a machine whose script named no Site
	if got := w.eventCount(api.WarningMoveHeld); got != 2 {
		t.Errorf("there were %d Events about held moves", got)
	}
}
