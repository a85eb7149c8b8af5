package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mooring-dev/mooring/internal/cli/check"
	"github.com/mooring-dev/mooring/internal/simulate"
	"github.com/mooring-dev/mooring/internal/wake"
)

// The values of --from.
const (
	fromHost = "host"
	fromPod  = "pod"
)

type checkFlags struct {
	sites                siteFlag
	nodes                []string
	from, service, image string
	timeout              time.Duration
	parallel             int
	network              bool
}

func checkCommand(s *session) *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Have nodes reach a brand-new Service, and see that their agents' checks pass",
		Example: `  kubectl mooring check --site factory
  kubectl mooring check --node edge-1 --from pod --service shop/cart:http
  kubectl mooring check --network`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return s.check(cmd.Context(), f) },
	}
	f.sites.addTo(cmd, s)
	flags := cmd.Flags()
	flags.StringSliceVar(&f.nodes, "node", nil, "Only these nodes")
	flags.StringVar(&f.from, "from", fromHost, "Network to reach the new Service from: host or pod")
	flags.StringVar(&f.service, "service", "", "Also connect to this Service, as NAMESPACE/NAME[:PORT]")
	flags.StringVar(&f.image, "image", "", "Mooring's image, in place of the agent's; needed before the install")
	flags.DurationVar(&f.timeout, "timeout", 20*time.Second, "How long a node has to reach the new Service, and then to pass its agent's checks")
	flags.IntVar(&f.parallel, "parallel", 50, "How many nodes to check at once")
	flags.BoolVar(&f.network, "network", false, "Try every path of the pod network instead")
	cmd.MarkFlagsMutuallyExclusive("network", "from")
	cmd.MarkFlagsMutuallyExclusive("network", "service")
	_ = cmd.RegisterFlagCompletionFunc("node", s.completeNames(nodeResource)) // the flags exist
	_ = cmd.RegisterFlagCompletionFunc("from", completeChoices(fromHost, fromPod))
	return s.withOutput(cmd)
}

func (s *session) check(ctx context.Context, f checkFlags) error {
	switch {
	case f.from != fromHost && f.from != fromPod:
		return fmt.Errorf("--from: %q is neither %s nor %s", f.from, fromHost, fromPod)
	case f.timeout <= 0 || f.parallel < 1:
		return errors.New("--timeout and --parallel must be above 0")
	}
	c, err := s.simulate(ctx, simulate.Proposal{})
	if err != nil {
		return err
	}
	all := slices.Clone(c.Nodes)
	if err := f.selectNodes(c); err != nil {
		return err
	}
	client, err := s.client()
	if err != nil {
		return err
	}
	opts := check.Options{Namespace: s.namespace, PodNetwork: f.from == fromPod, Timeout: f.timeout, Parallel: f.parallel}
	if opts.Agent, err = s.probePodSpec(ctx, f.image); err != nil {
		return err
	}
	if f.network {
		return s.checkNetwork(ctx, c.Nodes, all, opts)
	}
	if f.service != "" {
		if opts.Service, err = check.FindService(ctx, client, f.service); err != nil {
			return fmt.Errorf("--service: %w", err)
		}
	}

	r := &checkReport{From: f.from, Service: f.service, Nodes: []checkedNode{}, readErrors: readErrors{c.Unread}}
	// A node that passes against its agent's word waits, because the agent needs a few seconds to see a repair.
	var disputed []check.Result
	finish := func(n *simulate.Node, result check.Result) {
		result = result.WithAgent(n)
		r.add(n, result)
		s.progress.Linef("[%s/%s] %s: %s", len(r.Nodes), len(c.Nodes), result.Node, verdictText(result.Verdict))
	}
	opts.OnResult = func(result check.Result) {
		if n := c.Node(result.Node); isDisputed(n, result) {
			disputed = append(disputed, result)
		} else {
			finish(n, result)
		}
	}
	s.progress.Linef("Checking %s from the %s network...", plural(len(c.Nodes), "node"), f.from)
	err = check.Run(ctx, client, c.Nodes, opts)
	if err == nil {
		err = s.awaitAgents(ctx, c, disputed, f.timeout)
	}
	for _, result := range disputed {
		finish(c.Node(result.Node), result)
	}
	r.Services = serviceProblems(ctx, client, c)
	slices.SortFunc(r.Nodes, func(a, b checkedNode) int { return cmp.Compare(a.Node, b.Node) })
	if err != nil && len(r.Nodes) == 0 {
		return err
	}
	// Read errors make the causes less specific but do not affect the verdicts, so they do not set the exit code.
	_ = s.printReport(r, r.readErrors, false)
	switch {
	case err != nil:
		return err
	case r.Unchecked > 0:
		return errIncomplete
	case r.Failed > 0 || len(r.Services) > 0:
		return errFindings
	}
	return nil
}

func isDisputed(n *simulate.Node, result check.Result) bool {
	return result.Verdict == check.Passed && result.WithAgent(n).Verdict != check.Passed
}

// awaitAgents updates the nodes of the results in c, until their agents agree or the timeout has passed.
func (s *session) awaitAgents(ctx context.Context, c *simulate.Cluster, results []check.Result, timeout time.Duration) error {
	if len(results) > 0 {
		s.progress.Linef("Waiting up to %s for the agents' checks to pass on %s...", timeout, plural(len(results), "node"))
	}
	for deadline, waiting := time.Now().Add(timeout), len(results) > 0; waiting; {
		start := time.Now()
		latest, err := s.simulate(ctx, simulate.Proposal{})
		if err != nil {
			return err
		}
		for i := range c.Nodes {
			c.Nodes[i] = *cmp.Or(latest.Node(c.Nodes[i].Name), &c.Nodes[i])
		}
		waiting = time.Now().Before(deadline) && slices.ContainsFunc(results, func(r check.Result) bool { return isDisputed(c.Node(r.Node), r) })
		if waiting { // each poll lists every Node, so the interval grows with the time that a poll takes
			if !wake.Sleep(ctx, min(max(time.Second, 3*time.Since(start)), time.Until(deadline))) {
				return ctx.Err()
			}
		}
	}
	return nil
}

// selectNodes keeps in c the nodes of --node and the Linux nodes of --site. With neither flag it keeps all Linux nodes that have a host.
func (f checkFlags) selectNodes(c *simulate.Cluster) error {
	for _, name := range f.nodes {
		if c.Node(name) == nil {
			return noSuchNode(c, name)
		}
	}
	for _, name := range f.sites {
		if c.Site(name) == nil && c.Planned {
			return noSuchSite(c, name)
		}
	}
	all := len(f.nodes)+len(f.sites) == 0
	c.Nodes = slices.DeleteFunc(c.Nodes, func(n simulate.Node) bool {
		return !slices.Contains(f.nodes, n.Name) && (!n.Linux || n.Virtual || !all && !slices.ContainsFunc(f.sites, n.In))
	})
	if len(c.Nodes) == 0 {
		return notFound(c, errors.New("there is no Linux node to check"))
	}
	return nil
}

// probePodSpec returns the agent's pod template, with the image replaced if one is given.
func (s *session) probePodSpec(ctx context.Context, image string) (*corev1.PodSpec, error) {
	agent, err := s.agentContainerFirst(ctx)
	switch {
	case err == nil:
		agent.Containers[0].Image = cmp.Or(image, agent.Containers[0].Image)
		return agent, nil
	case image != "":
		return &corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%w, or name its image with --image", s.notInstalled())
	}
	return nil, err
}

// agentContainerFirst returns the agent's pod spec, without any container that was put before the agent's own.
func (s *session) agentContainerFirst(ctx context.Context) (*corev1.PodSpec, error) {
	agent, err := s.agentPodSpec(ctx)
	if err == nil {
		agent.Containers = agent.Containers[max(0, slices.IndexFunc(agent.Containers, func(c corev1.Container) bool { return c.Name == "agent" })):]
	}
	return agent, err
}
