// Package sshjoin joins many machines at once, through the user's own ssh.
package sshjoin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli/fleet"
)

// cleanupTimeout bounds a write that an interrupt must not cut short.
const cleanupTimeout = 15 * time.Second

// Outcome is what became of a host.
type Outcome string

// The outcomes.
const (
	Joined        Outcome = "Joined"
	AlreadyJoined Outcome = "AlreadyJoined"
	// Passed means that preflight found nothing, in a run that only checks.
	Passed Outcome = "Passed"
	Failed Outcome = "Failed"
)

// Result is the outcome for one host.
type Result struct {
	Host    string  `json:"host"`
	Outcome Outcome `json:"outcome"`
	// Node is empty if the host failed.
	Node  string `json:"node,omitempty"`
	Error string `json:"error,omitempty"`
}

// Joiner joins hosts to one Site.
type Joiner struct {
	Config  *rest.Config
	Client  kubernetes.Interface
	Options bootstrap.Options

	CheckOnly bool
	// WaitForServices keeps a host from counting as joined until a ClusterIP answers on it.
	WaitForServices bool
	// Timeout is how long each machine waits and retries.
	Timeout  time.Duration
	Parallel int

	// OnLine gets what each host prints, and OnResult each result. Both are called from many goroutines.
	OnLine   func(host, line string)
	OnResult func(Result)
}

// Run returns a result for each host, in their order. It does not connect to one whose Node is online already.
func (j Joiner) Run(ctx context.Context, hosts []string) ([]Result, error) {
	nodes, err := j.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.LabelJoinedSite + "=" + j.Options.Site})
	if err != nil {
		return nil, fmt.Errorf("listing the Site's nodes: %w", err)
	}
	joined := map[string]string{}
	for _, node := range nodes.Items {
		if fleet.IsOnline(&node) {
			joined[node.Annotations[join.AnnotationHost]] = node.Name
		}
	}
	results := make([]Result, len(hosts))
	var group errgroup.Group
	group.SetLimit(j.Parallel)
	for i, host := range hosts {
		group.Go(func() error {
			result := Result{Host: host, Outcome: AlreadyJoined, Node: joined[host]}
			if result.Node == "" {
				result = j.join(ctx, host)
			}
			results[i] = result
			j.OnResult(result)
			return nil
		})
	}
	return results, group.Wait()
}

func (j Joiner) join(ctx context.Context, host string) Result {
	node, err := j.runScript(ctx, host)
	switch {
	case err != nil:
		return Result{Host: host, Outcome: Failed, Error: err.Error()}
	case j.CheckOnly:
		return Result{Host: host, Outcome: Passed, Node: node}
	}
	patch, _ := json.Marshal(map[string]map[string]map[string]string{"metadata": {"annotations": {join.AnnotationHost: host}}}) // strings always encode
	if _, err := j.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		j.OnLine(host, "warning: a second run will connect to this host again: "+err.Error())
	}
	return Result{Host: host, Outcome: Joined, Node: node}
}

// runScript returns the name of the host's Node. Whatever happens, the host's token ends with it.
func (j Joiner) runScript(ctx context.Context, host string) (node string, err error) {
	login, err := logIn(ctx, host)
	if err != nil {
		return "", err
	}
	options := j.Options
	options.Arch = login.arch
	script, err := bootstrap.Generate(ctx, j.Config, options)
	if err != nil {
		return "", err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if failed := j.Client.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, script.TokenSecret, metav1.DeleteOptions{}); failed != nil && !apierrors.IsNotFound(failed) {
			j.OnLine(host, "warning: its token lasts until it expires: "+failed.Error())
		}
	}()

	command := fmt.Sprintf("%sbash -s -- --timeout %.0f", login.asRoot, j.Timeout.Seconds())
	if j.CheckOnly {
		command += " --check"
	}
	if !j.WaitForServices {
		command += " --wait registered"
	}
	output, err := ssh(ctx, host, command, script.Output, func(line string) { j.OnLine(host, line) })
	if err != nil {
		return "", err
	}
	match := nodeName.FindStringSubmatch(output)
	if match == nil {
		return "", errors.New("the script ended without naming its Node: see whether the login shell reads standard input")
	}
	return match[1], nil
}
