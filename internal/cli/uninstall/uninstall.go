// Package uninstall removes Mooring from a cluster, in an order that can be
// interrupted at any point and taken up by running it again.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// Uninstaller removes the Mooring of one namespace.
type Uninstaller struct {
	// Timeout bounds each wait.
	Timeout time.Duration
	// LeaveRules does not wait for the agents to clear the proxies' rules.
	LeaveRules bool
	// Progress hears of each step as it begins.
	Progress func(step string)

	namespace string
	config    *rest.Config
	client    kubernetes.Interface
	objects   metadata.Interface
}

// New returns an Uninstaller whose exported fields are yet to be set.
func New(config *rest.Config, namespace string) (u *Uninstaller, err error) {
	u = &Uninstaller{namespace: namespace, config: config}
	if u.client, err = kubernetes.NewForConfig(config); err == nil {
		u.objects, err = metadata.NewForConfig(config)
	}
	return u, err
}

// Plan is what an uninstall does.
type Plan struct {
	// Dependent are the nodes that lose their only proxy.
	Dependent []string `json:"dependentNodes"`
	// Offline are the nodes that Mooring has written to and that cannot be reached.
	Offline []string `json:"offlineNodes"`
	// Uncleared are those that keep our proxy's rules, for want of an agent to clear them.
	Uncleared []string   `json:"unclearedNodes"`
	Nodes     []NodePlan `json:"nodes"`
	Remove    []Object   `json:"remove"`
	Keep      []Object   `json:"keep"`
}

// NodePlan is what is removed from one Node.
type NodePlan struct {
	Name string `json:"name"`
	plan.Marks
	Gate bool `json:"gate,omitempty"`
}

// Plan reads the cluster, and tries every kind of write as a dry run, so that
// a missing permission shows before anything has changed.
func (u *Uninstaller) Plan(ctx context.Context) (*Plan, error) {
	nodes, err := u.nodes(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plan{Dependent: []string{}, Offline: []string{}, Uncleared: []string{}, Nodes: []NodePlan{}}
	joined := 0
	for _, n := range nodes {
		if n.Labels.Has(api.LabelJoined) {
			joined++
		}
		if !marked(&n) {
			continue
		}
		p.Nodes = append(p.Nodes, NodePlan{n.Name, n.Marks, n.Gated})
		if _, successor := n.CurrentFacts.Foreign(facts.Live); n.Stored.Managed && !successor {
			p.Dependent = append(p.Dependent, n.Name)
		}
		if n.Offline {
			p.Offline = append(p.Offline, n.Name)
		}
		if (n.Stored.Managed || hasRules(&n)) && (!canClear(&n) || u.LeaveRules) {
			p.Uncleared = append(p.Uncleared, n.Name)
		}
	}
	remove, keep, err := u.takeInventory(ctx, joined)
	if err != nil {
		return nil, err
	}
	p.Remove, p.Keep = append([]Object{}, remove...), append([]Object{}, keep...)
	return p, u.rehearse(ctx, p)
}

func (u *Uninstaller) nodes(ctx context.Context) ([]simulate.Node, error) {
	c, err := simulate.Run(ctx, u.config, u.namespace, simulate.Proposal{})
	if err != nil {
		return nil, err
	}
	if len(c.Unread) > 0 {
		return nil, fmt.Errorf("could not read: %s", strings.Join(c.Unread, "\n"))
	}
	return c.Nodes, nil
}

func (u *Uninstaller) rehearse(ctx context.Context, p *Plan) error {
	dryRun := []string{metav1.DryRunAll}
	var errs []error
	try := func(_ any, err error) {
		if apierrors.IsForbidden(err) {
			errs = append(errs, err)
		}
	}
	if len(p.Nodes) > 0 {
		for _, subresource := range [][]string{nil, {"status"}} {
			try(u.client.CoreV1().Nodes().Patch(ctx, p.Nodes[0].Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: dryRun}, subresource...))
		}
	}
	if i := slices.IndexFunc(p.Remove, func(o Object) bool { return o.Kind == sites.name }); i >= 0 {
		try(u.objects.Resource(sites.resource).Patch(ctx, p.Remove[i].Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: dryRun}))
	}
	tried := map[[2]string]bool{}
	for _, o := range p.Remove {
		if key := [2]string{o.Kind, o.Namespace}; !tried[key] {
			tried[key] = true
			try(nil, u.tryDelete(ctx, o))
		}
	}
	return errors.Join(errs...)
}

// Apply carries the plan out, and brings its Uncleared up to date.
func (u *Uninstaller) Apply(ctx context.Context, p *Plan) error {
	rest := slices.Clone(p.Remove)
	// remove deletes those objects that are left and match.
	remove := func(matches func(Object) bool) func(context.Context) error {
		return func(ctx context.Context) error {
			for _, o := range rest {
				if matches(o) {
					if err := u.delete(ctx, o); err != nil {
						return err
					}
				}
			}
			rest = slices.DeleteFunc(rest, matches)
			return nil
		}
	}
	named := func(k kind, prefix string) func(Object) bool {
		return func(o Object) bool { return o.Kind == k.name && strings.HasPrefix(o.Name, prefix) }
	}
	podsGone := func(app string) func(context.Context) error {
		return func(ctx context.Context) error { return u.awaitPods(ctx, app) }
	}
	rulesGone := func(ctx context.Context) (err error) {
		p.Uncleared, err = u.awaitRules(ctx, p.Uncleared)
		return err
	}
	type actions = []func(context.Context) error

	for _, step := range []struct {
		name    string
		actions actions
	}{
		// It would put everything back.
		{"Stopping the coordinator", actions{remove(named(deployments, api.CoordinatorName)), podsGone(api.CoordinatorName), u.awaitNoLeader}},
		{"Lifting the gates, and stopping the managed proxies", actions{
			u.eachNode(u.release), remove(named(daemonSets, api.KubeProxyName)), podsGone(api.KubeProxyName),
		}},
		{"Waiting for the agents to clear the proxies' rules", actions{rulesGone}},
		// They would write their facts again.
		{"Stopping the agents", actions{remove(named(daemonSets, api.AgentName)), podsGone(api.AgentName)}},
		// The config is still there to say which roles are protected.
		{"Cleaning the Nodes", actions{u.eachNode(u.clean)}},
		{"Deleting the objects", actions{
			remove(func(Object) bool { return true }), podsGone(""), u.deleteEvents,
			func(ctx context.Context) error { return u.awaitGone(ctx, p.Remove) },
		}},
	} {
		u.Progress(step.name)
		for _, action := range step.actions {
			if err := action(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// tryDelete puts the dry run in the URL. The usual clients put it in the body, and
// an audit log then shows a deletion.
func (u *Uninstaller) tryDelete(ctx context.Context, o Object) error {
	root := "/apis/" + o.resource.GroupVersion().String()
	if o.resource.Group == "" {
		root = "/api/" + o.resource.Version
	}
	return u.client.CoreV1().RESTClient().Delete().AbsPath(root).
		NamespaceIfScoped(o.Namespace, o.Namespace != "").Resource(o.resource.Resource).Name(o.Name).
		Param("dryRun", metav1.DryRunAll).Do(ctx).Error()
}

func (u *Uninstaller) delete(ctx context.Context, o Object) error {
	client := u.objects.Resource(o.resource).Namespace(o.Namespace)
	if o.Kind == sites.name {
		// Others' finalizers stay.
		site, err := client.Get(ctx, o.Name, metav1.GetOptions{})
		if err != nil {
			return ignoreNotFound(err)
		}
		if i := slices.Index(site.Finalizers, api.FinalizerBrake); i >= 0 {
			patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/finalizers/%d","value":%q},{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`, i, api.FinalizerBrake)
			if _, err := client.Patch(ctx, o.Name, types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
				return ignoreNotFound(err)
			}
		}
	}
	return ignoreNotFound(client.Delete(ctx, o.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &o.uid}, PropagationPolicy: new(metav1.DeletePropagationBackground),
	}))
}

// deleteEvents removes those about Nodes and Sites, which are kept in the default namespace.
func (u *Uninstaller) deleteEvents(ctx context.Context) error {
	err := u.client.CoreV1().Events(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "source=" + api.CoordinatorName})
	if ctx.Err() != nil {
		return err
	}
	return nil // they expire by themselves
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
