package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// maxDatedServices bounds the requests for ages, because nodes choose how many Services they name.
const maxDatedServices = 10

// serviceProblem is a checked Service that is at fault itself, or that nobody has checked.
type serviceProblem struct {
	Service string    `json:"service"`
	Cause   api.Cause `json:"cause"`
	Detail  string    `json:"detail,omitempty"`
	// Nodes are those that report it. The first of them has done so at least since Since.
	Nodes []string  `json:"nodes"`
	Since time.Time `json:"since,omitzero"`
	advice
}

// serviceProblems returns one entry for each Service and cause, however many nodes report it.
func serviceProblems(ctx context.Context, client kubernetes.Interface, c *simulate.Cluster) []serviceProblem {
	problems, checked := []serviceProblem{}, map[string]bool{}
	for _, n := range c.Nodes {
		if !n.Reporting() {
			continue
		}
		for _, check := range n.CurrentFacts.Checks {
			checked[check.Service] = true
			if check.Cause.Outcome() != api.OutcomeServiceFault {
				continue
			}
			i := slices.IndexFunc(problems, func(t serviceProblem) bool { return t.Service == check.Service && t.Cause == check.Cause })
			if i < 0 {
				problems = append(problems, serviceProblem{Service: check.Service, Cause: check.Cause, Detail: check.Detail, Nodes: []string{n.Name}, advice: causeAdvice(check.Cause)})
			} else if nodes := problems[i].Nodes; nodes[len(nodes)-1] != n.Name {
				problems[i].Nodes = append(problems[i].Nodes, n.Name)
			}
		}
	}
	for i := range problems[:min(len(problems), maxDatedServices)] {
		problems[i].Since = factsChanged(ctx, client, problems[i].Nodes[0])
	}
	for _, service := range c.Effective.Checks.Services {
		if name := service.Namespace + "/" + service.Name; len(checked) > 0 && !checked[name] {
			checked[name] = true
			problems = append(problems, uncheckedService(ctx, client, service.Namespace, service.Name))
		}
	}
	return problems
}

// uncheckedService describes an entry of checks.services on which no agent has reported.
func uncheckedService(ctx context.Context, client kubernetes.Interface, namespace, name string) serviceProblem {
	t := serviceProblem{Service: namespace + "/" + name, Nodes: []string{}}
	if list, err := client.CoreV1().Services(namespace).List(ctx, named(name)); err == nil && len(list.Items) == 0 {
		t.Cause, t.Detail, t.advice = api.CauseNoSuchService, "the cluster has no such Service", causeAdvice(api.CauseNoSuchService)
	} else {
		t.Cause, t.Detail = api.CauseNotChecked, "checks.services names it, and no agent's facts do"
		t.Remedy = "A new config takes up to two minutes to reach the agents. After that, kubectl mooring explain NODE says why they skip it."
	}
	return t
}

// factsChanged returns when a node's facts last changed, or zero if that cannot be read. The facts hold no
// time, but the API server records one for the field's manager.
func factsChanged(ctx context.Context, client kubernetes.Interface, node string) time.Time {
	list, err := client.CoreV1().Nodes().List(ctx, named(node))
	if err != nil || len(list.Items) == 0 {
		return time.Time{}
	}
	for _, entry := range list.Items[0].ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+api.AnnotationFacts+`"`) {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

// named lists one object, which needs no permission beyond the list that every command has.
func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

func (t serviceProblem) print(p *screen.Printer, indent string) {
	p.Linef("%s%s for Service %s", indent, screen.Bad(t.Cause), t.Service)
	if t.Detail != "" {
		p.Linef("%s  Evidence: %s", indent, t.Detail)
	}
	if len(t.Nodes) > 0 {
		p.Linef("%s  Seen from %s%s.", indent, plural(len(t.Nodes), "node"), withAge(", for at least %s", t.Since))
	}
	t.advice.print(p, indent+"  ")
}

func printServices(p *screen.Printer, problems []serviceProblem) {
	for _, t := range problems {
		p.Linef("")
		t.print(p, "")
	}
}
