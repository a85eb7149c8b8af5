package cli

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/check"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// verdictCounts sums up a check, of nodes or of paths.
type verdictCounts struct {
	Passed    int `json:"passed"`
	Failed    int `json:"failed"`
	Unchecked int `json:"unchecked"`
}

func (c *verdictCounts) count(verdict check.Verdict) {
	switch verdict {
	case check.Passed:
		c.Passed++
	case check.Failed:
		c.Failed++
	case check.Unchecked:
		c.Unchecked++
	}
}

func (c *verdictCounts) printCounts(p *screen.Printer) {
	p.Linef("%s passed, %s failed, %s could not be checked.", c.Passed, c.Failed, c.Unchecked)
}

type checkReport struct {
	From    string `json:"from"`
	Service string `json:"service,omitempty"`
	verdictCounts
	Nodes    []checkedNode    `json:"nodes"`
	Services []serviceProblem `json:"servicesInTrouble"`
	readErrors
}

type checkedNode struct {
	check.Result
	Site string `json:"site"`
	advice
	// AgentCause is set if one of the agent's own checks fails.
	AgentCause api.Cause `json:"agentCause,omitempty"`
}

func (r *checkReport) add(n *simulate.Node, result check.Result) {
	node := checkedNode{Result: result, Site: n.Stored.Site, advice: causeAdvice(result.Cause).on(n.Name)}
	if n.Reach.Status == metav1.ConditionFalse {
		node.AgentCause = n.Reach.Cause
	}
	r.count(result.Verdict)
	r.Nodes = append(r.Nodes, node)
}

func verdictText(v check.Verdict) screen.Text {
	switch v {
	case check.Passed:
		return screen.Good(v)
	case check.Failed:
		return screen.Bad(v)
	}
	return screen.Warning(v)
}

func (r *checkReport) text(p *screen.Printer) {
	rows := [][]screen.Text{screen.Header("NODE", "SITE", "RESULT", "CAUSE", "DETAIL")}
	for _, n := range r.Nodes {
		rows = append(rows, []screen.Text{screen.Plain(n.Node), orDash(n.Site), verdictText(n.Verdict), orDash(n.Cause), screen.Plain(n.Detail)})
	}
	p.Table("", rows)

	advised := map[api.Cause]bool{"": true}
	for _, n := range r.Nodes {
		if !advised[n.Cause] {
			advised[n.Cause] = true
			p.Linef("")
			p.Linef("%s", screen.Bad(n.Cause))
			n.print(p, "  ")
		}
	}
	printServices(p, r.Services)
	p.Linef("")
	r.printCounts(p)
	if len(r.Services) > 0 {
		p.Linef("%s", screen.Bad(plural(len(r.Services), "Service")+" in trouble."))
	}
}
