//go:build linux

// Package join takes a machine through a whole run: preflight, the install, its certificate, and the wait until
// Services work. The same run upgrades a machine that has joined.
package join

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/install"
	"github.com/mooring-dev/mooring/node/internal/kube"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/preflight"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

// servingCertTimeout is how long a registered kubelet waits for its serving certificate. The coordinator answers within seconds.
const servingCertTimeout = time.Minute

// Goal is what a run waits for.
type Goal string

// The goals.
const (
	Registered Goal = "registered"
	Services   Goal = "services"
)

// Options adjust a run.
type Options struct {
	// CheckOnly stops after preflight and the list of changes.
	CheckOnly bool
	Goal      Goal
	// Script is the file that holds the token, or empty.
	Script    string
	KeepToken bool
}

type joiner struct {
	*install.Installer
	run     *progress.Run
	options Options
}

// Run joins or upgrades the machine.
func Run(ctx context.Context, run *progress.Run, m *machine.Machine, options Options) error {
	if err := preflight.Run(ctx, run, m); err != nil {
		return err
	}
	j := joiner{install.New(ctx, run, m), run, options}
	j.showChanges()
	if options.CheckOnly {
		run.Linef("No problems found.")
		return nil
	}
	// Skipping a check does not make these possible.
	switch {
	case os.Geteuid() != 0:
		return errors.New("run this as root")
	case !preflight.ValidName(m.Name):
		return fmt.Errorf("%q is not a valid name for a Node", m.Name)
	case !m.Joined && m.Token == "":
		return m.TokenError
	}
	err := j.change(ctx)
	if err != nil && !errors.Is(err, install.ErrTrialFailed) {
		run.Linef("Stopped at: %s. Running it again carries on from there.", run.Current)
	}
	return err
}

func (j joiner) showChanges() {
	if j.Remembered == nil {
		return
	}
	changes := j.Changes()
	if len(changes) == 0 {
		j.run.Linef("The settings and the programs' versions stay as they are.")
		return
	}
	j.run.Linef("This run changes the following, and keeps all else:")
	for _, change := range changes {
		j.run.Linef("    %s", change)
	}
	if j.Node != nil && !slices.Equal(j.Settings.Flags.Taints, j.Remembered.Flags.Taints) {
		j.run.Linef("A kubelet sets taints only when it registers, so change those of the Node with kubectl taint.")
	}
}

func (j joiner) change(ctx context.Context) error {
	if err := j.Record.Begin(); err != nil {
		return err
	}
	j.hideScript()
	// A kubelet sets its labels only on a Node that it creates, and this machine may have one already.
	if !j.Joined || j.Remembered == nil || !maps.Equal(j.Settings.NodeLabels(), j.Remembered.NodeLabels()) {
		if err := j.Record.Set(record.LabelNode, ""); err != nil {
			return err
		}
	}
	if err := j.Install(ctx); err != nil {
		return err
	}
	if !j.Joined {
		if err := j.getCertificate(ctx); err != nil {
			return err
		}
	}
	j.endToken(ctx)

	j.run.Step("Starting the kubelet")
	if len(install.NewAddresses(ctx, j.Machine)) > 0 {
		if err := j.Record.MarkRestart(host.KubeletUnit); err != nil {
			return err
		}
	}
	started := install.Start(ctx, j.Record, host.KubeletUnit)
	if err := errors.Join(install.ConcludeTrial(ctx, j.run, j.Machine, install.TrialTimeout), started); err != nil {
		return err
	}
	if err := j.run.Await(ctx, "the node to register", func() error { return j.registered(ctx) }); err != nil {
		return err
	}
	if err := j.labelNode(ctx); err != nil {
		return err
	}
	if err := j.ensureServingCertificate(ctx); err != nil {
		return err
	}
	if j.options.Goal == Registered {
		j.run.Linef("%s has registered.", j.Name)
		return nil
	}
	if err := j.run.Await(ctx, "a ClusterIP to answer", func() error { return j.servicesWork(ctx) }); err != nil {
		return err
	}
	j.run.Linef("%s is in Site %s, and ClusterIPs work on it.", j.Name, j.Settings.Site.Name)
	j.run.Linef("%s", readiness(j.Node))
	return nil
}

func (j joiner) registered(ctx context.Context) error {
	node, err := j.AsNode().Node(ctx, j.Name)
	if err == nil && node.Status.NodeInfo.BootID != j.BootID() {
		err = errors.New("the Node is as it was before this boot")
	}
	if err == nil {
		err = install.KubeletHealth(ctx)
	}
	if err != nil {
		return fmt.Errorf("the kubelet has not registered %s: %w; see 'journalctl -u kubelet'. %s", j.Name, err, host.KubeletUnit.LastError(ctx))
	}
	j.Node = node
	return nil
}

// labelNode brings the labels of an existing Node up to date. Those that say how it joined are the cluster's to keep.
func (j joiner) labelNode(ctx context.Context) error {
	if !j.Record.IsSet(record.LabelNode) {
		return nil
	}
	labels := map[string]*string{}
	if j.Remembered != nil {
		for key := range j.Remembered.Flags.Labels {
			labels[key] = nil
		}
	}
	for key, value := range j.Settings.NodeLabels() {
		labels[key] = &value
	}
	delete(labels, api.LabelJoined)
	delete(labels, api.LabelJoinedSite)
	patch := map[string]map[string]map[string]*string{"metadata": {"labels": labels}}
	err := j.run.Retry(ctx, func() error {
		return unlessRefused(kube.Send(ctx, j.AsNode(), http.MethodPatch, "/api/v1/nodes/"+j.Name, patch))
	})
	if err != nil {
		return fmt.Errorf("could not label the Node: %w", err)
	}
	return j.Record.Clear(record.LabelNode)
}

// unlessRefused marks as permanent an answer that asking again would not change.
func unlessRefused(err error) error {
	switch kube.Code(err) {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusUnprocessableEntity:
		return progress.Permanent(err)
	}
	return err
}

// ensureServingCertificate lets the kubelet sign its own certificate if the cluster gives it none. Without any, it
// would serve no logs even where the API server does not verify kubelets.
func (j joiner) ensureServingCertificate(ctx context.Context) error {
	if !j.Settings.Cluster.HasApprover || j.Root.Exists(host.ServingCert) {
		return nil
	}
	err := j.run.Within(servingCertTimeout).Await(ctx, "the kubelet's serving certificate", func() error {
		if j.Root.Exists(host.ServingCert) {
			return nil
		}
		return errors.New("the cluster has signed none; 'kubectl describe csr' says why")
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	j.run.Linef("    warning: %s. The kubelet signs its own instead, which an API server or a metrics-server that verifies kubelets refuses. The next run asks again.", err)
	if err := j.ConfigureKubelet(ctx, false); err != nil {
		return err
	}
	return install.Start(ctx, j.Record, host.KubeletUnit)
}

// servicesWork asks the agent too, because a ClusterIP also answers through the rules that a dead proxy left behind.
func (j joiner) servicesWork(ctx context.Context) (err error) {
	if j.Node, err = j.AsNode().Node(ctx, j.Name); err != nil {
		return err
	}
	explain := "see 'kubectl mooring explain " + j.Name + "'"
	switch site := j.Node.Labels[api.LabelSite]; site {
	case j.Settings.Site.Name:
	case "":
		return fmt.Errorf("the node is in no Site yet; %s", explain)
	default:
		return fmt.Errorf("the node is in Site %s, not in %s; %s", site, j.Settings.Site.Name, explain)
	}
	reported, err := facts.Parse(j.Node.Annotations[api.AnnotationFacts])
	if err != nil || !slices.ContainsFunc(reported.Proxies, func(p facts.Proxy) bool { return p.State == facts.Live }) {
		return fmt.Errorf("no proxy runs here (%s); %s", j.Node.Annotations[api.AnnotationReason], explain)
	}
	address := j.Settings.Cluster.ServiceAddress
	service := j.API()
	if service.Server, err = state.NewAPIServer("https://"+address.String(), state.SourceCluster); err == nil {
		_, err = service.Ping(ctx)
	}
	if err != nil {
		return fmt.Errorf("a proxy runs, but %s does not answer: %w; see 'kubectl mooring check --node %s'", address.Addr(), err, j.Name)
	}
	return nil
}

func readiness(node *corev1.Node) string {
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type != corev1.NodeReady:
		case condition.Status == corev1.ConditionTrue:
			return "The node is Ready."
		case strings.Contains(condition.Message, "NetworkPluginNotReady"):
			return "The node only lacks a CNI: it turns Ready as soon as one reaches it. With spec.podNetwork.enabled on its Site, Mooring brings one."
		}
	}
	return "The node is not Ready yet: see 'kubectl describe node " + node.Name + "'."
}
