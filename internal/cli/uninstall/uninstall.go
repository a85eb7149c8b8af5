// Package uninstall removes Mooring from a cluster. It can be interrupted at any point, and a second run finishes the job.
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
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// Uninstaller removes the Mooring of one namespace.
type Uninstaller struct {
	// Timeout bounds each wait.
	Timeout time.Duration
	// LeaveRules skips the wait for the agents to clear the proxies' rules.
	LeaveRules bool
	// Progress is called at the start of each step.
	Progress func(step string)

	namespace string
	config    *rest.Config
	client    *kubernetes.Clientset
	metadata  metadata.Interface
}

// New returns an Uninstaller whose exported fields the caller must set.
func New(config *rest.Config, namespace string) (u *Uninstaller, err error) {
	u = &Uninstaller{namespace: namespace, config: config}
	if u.client, err = kubernetes.NewForConfig(config); err == nil {
		u.metadata, err = metadata.NewForConfig(config)
	}
	return u, err
}

// Plan is what an uninstall does.
type Plan struct {
	// Dependent are the nodes that lose their only proxy.
	Dependent []string `json:"dependentNodes"`
	// Disconnected are the nodes whose pods lose their network.
	Disconnected []string `json:"disconnectedNodes,omitempty"`
	// Offline are the nodes that Mooring has written to and that cannot be reached.
	Offline []string `json:"offlineNodes"`
	// Uncleared are the nodes that keep the managed proxy's rules, because no agent will clear them.
	Uncleared []string   `json:"unclearedNodes"`
	Nodes     []NodePlan `json:"nodes"`
	Remove    []Object   `json:"remove"`
	Keep      []Object   `json:"keep"`
}

// NodePlan is what is removed from one Node.
type NodePlan struct {
	Name string `json:"name"`
	// Marks are the labels, annotations and condition that Mooring has written.
	plan.Marks
	// Gate is set if the Node has the taint api.TaintServicesNotReady.
	Gate bool `json:"gate,omitempty"`
	// KeptTaints are the taints that the Node has from its Site. They stay, or any workload could land on it.
	KeptTaints []string `json:"keptTaints,omitempty"`
}

// Plan reads the cluster, and tries every kind of write as a dry run, so that
// a missing permission shows before anything has changed.
func (u *Uninstaller) Plan(ctx context.Context) (*Plan, error) {
	nodes, err := u.nodes(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plan{Dependent: []string{}, Offline: []string{}, Uncleared: []string{}, Nodes: []NodePlan{}}
	joinedNodes := 0
	for _, n := range nodes {
		if n.Labels.Has(api.LabelJoined) {
			joinedNodes++
		}
		if !needsCleaning(&n) {
			continue
		}
		cleaning := NodePlan{Name: n.Name, Marks: n.Marks, Gate: n.Gated}
		for _, taint := range n.SiteTaints {
			cleaning.KeptTaints = append(cleaning.KeptTaints, taint.ToString())
		}
		p.Nodes = append(p.Nodes, cleaning)
		if _, successor := n.CurrentFacts.Foreign(facts.Live); n.Stored.Managed && !successor {
			p.Dependent = append(p.Dependent, n.Name)
		}
		if n.Network.Side == podnet.Outside {
			p.Disconnected = append(p.Disconnected, n.Name)
		}
		if n.Offline {
			p.Offline = append(p.Offline, n.Name)
		}
		if (n.Stored.Managed || hasManagedRules(&n)) && (!agentCanClearRules(&n) || u.LeaveRules) {
			p.Uncleared = append(p.Uncleared, n.Name)
		}
	}
	remove, keep, err := u.listObjects(ctx, joinedNodes)
	if err != nil {
		return nil, err
	}
	p.Remove, p.Keep = append([]Object{}, remove...), append([]Object{}, keep...)
	return p, u.checkPermissions(ctx, p)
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

// checkPermissions sends each kind of write as a dry run, and returns the Forbidden errors.
func (u *Uninstaller) checkPermissions(ctx context.Context, p *Plan) error {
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
		try(u.metadata.Resource(sites.resource).Patch(ctx, p.Remove[i].Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: dryRun}))
	}
	tried := map[[2]string]bool{}
	for _, o := range p.Remove {
		if key := [2]string{o.Kind, o.Namespace}; !tried[key] {
			tried[key] = true
			try(nil, u.dryRunDelete(ctx, o))
		}
	}
	return errors.Join(errs...)
}

// Apply carries out the plan, and updates it with the nodes that keep their rules, and with a namespace that has to stay after all.
func (u *Uninstaller) Apply(ctx context.Context, p *Plan) error {
	remaining := slices.Clone(p.Remove)
	// remove returns an action that deletes the remaining objects that match.
	remove := func(matches func(Object) bool) func(context.Context) error {
		return func(ctx context.Context) error {
			for _, o := range remaining {
				if matches(o) {
					if err := u.delete(ctx, o); err != nil {
						return err
					}
				}
			}
			remaining = slices.DeleteFunc(remaining, matches)
			return nil
		}
	}
	named := func(k kind, prefix string) func(Object) bool {
		return func(o Object) bool { return o.Kind == k.name && strings.HasPrefix(o.Name, prefix) }
	}
	awaitPodsGone := func(app string) func(context.Context) error {
		return func(ctx context.Context) error { return u.awaitPods(ctx, app) }
	}
	awaitRulesGone := func(ctx context.Context) (err error) {
		p.Uncleared, err = u.awaitRules(ctx, p.Uncleared)
		return err
	}
	type actions = []func(context.Context) error
	var removeNetwork actions
	if slices.ContainsFunc(p.Remove, named(configMaps, api.NetworkName)) {
		// The probes stop first, because a runtime cannot take a pod down once its CNI is gone.
		removeNetwork = actions{
			remove(named(daemonSets, api.ProbeName)), awaitPodsGone(api.ProbeName), awaitPodsGone(api.NeighbourName),
			u.removeNetwork, remove(named(daemonSets, api.NetworkName)), awaitPodsGone(api.NetworkName),
		}
	}

	for _, step := range []struct {
		name    string
		actions actions
	}{
		// The coordinator stops first, or it would recreate what the later steps remove.
		{"Stopping the coordinator", actions{remove(named(deployments, api.CoordinatorName)), awaitPodsGone(api.CoordinatorName), u.awaitNoLeader}},
		{"Removing the pod network", removeNetwork},
		// Once no Node has the managed label, the admission policy api.GuardName no longer refuses any deletion.
		{"Lifting the gates, and stopping the managed proxies", actions{
			u.forEachNode(u.stopProxy), remove(named(daemonSets, api.KubeProxyName)), awaitPodsGone(api.KubeProxyName),
		}},
		{"Waiting for the agents to clear the proxies' rules", actions{awaitRulesGone}},
		// The agents stop before the Nodes are cleaned, or they would write the facts annotation again.
		{"Stopping the agents", actions{remove(named(daemonSets, api.AgentName)), awaitPodsGone(api.AgentName)}},
		// The Nodes are cleaned before the config is deleted, because it says which roles are protected.
		{"Cleaning the Nodes", actions{u.forEachNode(u.cleanNode)}},
		{"Deleting the objects", actions{
			remove(func(o Object) bool { return !isNamespace(o) }), awaitPodsGone(""), u.deleteEvents,
			func(ctx context.Context) error { return u.deleteNamespace(ctx, p) },
			func(ctx context.Context) error { return u.awaitGone(ctx, p.Remove) },
		}},
	} {
		if len(step.actions) > 0 {
			u.Progress(step.name)
		}
		for _, action := range step.actions {
			if err := action(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// dryRunDelete passes dryRun in the URL. client-go passes it in the body, and an audit log
// that omits bodies would then show a real deletion.
func (u *Uninstaller) dryRunDelete(ctx context.Context, o Object) error {
	root := "/apis/" + o.resource.GroupVersion().String()
	if o.resource.Group == "" {
		root = "/api/" + o.resource.Version
	}
	return u.client.CoreV1().RESTClient().Delete().AbsPath(root).
		NamespaceIfScoped(o.Namespace, o.Namespace != "").Resource(o.resource.Resource).Name(o.Name).
		Param("dryRun", metav1.DryRunAll).Do(ctx).Error()
}

func (u *Uninstaller) delete(ctx context.Context, o Object) error {
	client := u.metadata.Resource(o.resource).Namespace(o.Namespace)
	if o.Kind == sites.name {
		// The coordinator has stopped, so remove its finalizer here. Other finalizers stay.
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

// deleteEvents deletes the coordinator's Events about Nodes and Sites, which are in the default namespace.
func (u *Uninstaller) deleteEvents(ctx context.Context) error {
	err := u.client.CoreV1().Events(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "source=" + api.CoordinatorName})
	if ctx.Err() != nil {
		return err
	}
	return nil // a failure is harmless, because Events expire
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
