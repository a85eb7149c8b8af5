package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/internal/cli/check"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// checkTimeout is how long a node's proxy has to program the Service of one check.
const checkTimeout = 20 * time.Second

// underWay is the value of join.AnnotationUpgrading: what a second run must know of how the node was before the first.
type underWay struct {
	// Cordoned is set if the upgrade cordoned the node, and so must uncordon it.
	Cordoned bool `json:"cordoned"`
	// ServicesWorked is set if pods' Services worked, and so must work again.
	ServicesWorked bool `json:"servicesWorked"`
}

// Upgrade is what one node needs.
type Upgrade struct {
	// From and To are versions of the kubelet. They are equal if only the other programs may change.
	From string `json:"from"`
	To   string `json:"to"`
	// Drain is set if the minor version changes.
	Drain bool `json:"drain"`
	// Resumed is set if an earlier run was interrupted on this node.
	Resumed bool `json:"resumed,omitempty"`
}

// PlanUpgrade returns what the node needs in order to run this kubelet and the install's own programs, and whether it needs anything.
func (f Fleet) PlanUpgrade(node *corev1.Node, kubelet string) (u Upgrade, needed bool) {
	u = Upgrade{From: node.Status.NodeInfo.KubeletVersion, To: kubelet, Resumed: node.Annotations[join.AnnotationUpgrading] != ""}
	have, want := kubeletOf(node), version.MustParseGeneric(kubelet)
	behind := have.LessThan(want)
	if !behind {
		u.To = "v" + have.String() // a kubelet is never taken back
	}
	u.Drain = behind && have.Minor() != want.Minor()
	return u, behind || u.Resumed || node.Annotations[join.AnnotationUpgradedBy] != f.image()
}

// CheckDrain returns an error if the node needs a drain that would be refused. It changes nothing.
func (f Fleet) CheckDrain(ctx context.Context, node *corev1.Node, u Upgrade) (err error) {
	if u.Drain {
		_, err = f.evictable(ctx, node.Name)
	}
	return err
}

// Upgrade takes one node through its upgrade. If ctx ends first, the machine goes on by itself, and a second call picks that up.
func (f Fleet) Upgrade(ctx context.Context, node *corev1.Node, u Upgrade, settings join.Settings) error {
	if err := f.CheckDrain(ctx, node, u); err != nil {
		return err
	}
	state := underWay{ServicesWorked: servicesWork(node) == nil}
	_ = json.Unmarshal([]byte(node.Annotations[join.AnnotationUpgrading]), &state) // there is none in a first run
	var cordon *bool
	if u.Drain && !node.Spec.Unschedulable {
		state.Cordoned, cordon = true, new(true)
	}
	encoded, _ := json.Marshal(state) // nothing in it can fail to encode
	if err := f.patch(ctx, node.Name, map[string]*string{join.AnnotationUpgrading: new(string(encoded))}, cordon); err != nil {
		return err
	}

	annotations := map[string]*string{join.AnnotationUpgrading: nil}
	finish := func(failure error) error {
		var uncordon *bool
		if state.Cordoned {
			uncordon = new(false)
		}
		return errors.Join(failure, f.patch(ctx, node.Name, annotations, uncordon))
	}
	if u.Drain {
		if err := f.drain(ctx, node.Name); err != nil && u.Resumed {
			return err // the first run's task may still be at work
		} else if err != nil {
			return finish(err)
		}
	}
	settings.KubeletVersion = u.To
	settings.Site.Name = cmp.Or(node.Labels[api.LabelSite], node.Labels[api.LabelJoinedSite])
	result, err := f.runUpgrade(ctx, node, settings)
	if err != nil {
		return fmt.Errorf("%w. The machine may still be at work, so the node stays as it is until this is run again", err)
	}
	// A machine that failed has changed nothing, or has put its kubelet back, so it can take pods again too.
	taskErr := failure(result)
	if taskErr == nil {
		f.relay(node.Name, result, func(line string) bool { return strings.Contains(line, "warning:") || strings.Contains(line, " -> ") })
	}
	if err := f.awaitNode(ctx, node.Name, u.To, taskErr == nil, state.ServicesWorked); err != nil {
		return errors.Join(taskErr, fmt.Errorf("%w. The node stays as it is until this is run again", err))
	}
	if taskErr == nil {
		annotations[join.AnnotationUpgradedBy] = new(f.image())
	}
	return finish(taskErr)
}

// runUpgrade makes a second pod if the first is lost, which then finishes the upgrade or finds it done.
func (f Fleet) runUpgrade(ctx context.Context, node *corev1.Node, settings join.Settings) (result *join.TaskResult, err error) {
	pod := f.taskPod(node, join.TaskUpgrade, settings.Encode())
	for attempt := 0; attempt < 2 && result == nil; attempt++ {
		if err := f.start(ctx, pod); err != nil {
			return &join.TaskResult{Failed: true, Output: err.Error()}, ctx.Err()
		}
		f.Progress(node.Name, "Upgrading the machine, through the pod "+pod.Name)
		err := f.await(ctx, "the machine", func(ctx context.Context) (err error) {
			result, err = f.podResult(ctx, pod.Name)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return result, f.remove(ctx, pod)
}

// awaitNode waits until the kubelet reports, and a pod that it starts reaches a Service that is new, as do the agent's checks.
func (f Fleet) awaitNode(ctx context.Context, name, kubelet string, upgraded, servicesWorked bool) error {
	if servicesWorked {
		f.Progress(name, "Waiting until a pod's Services work")
	} else {
		f.Progress(name, "Not waiting for its pods' Services, which did not work before either")
	}
	return f.await(ctx, "the node", func(ctx context.Context) error {
		node, err := f.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		switch {
		case !IsOnline(node):
			return errors.New("it is offline")
		case upgraded && kubeletOf(node).LessThan(version.MustParseGeneric(kubelet)):
			return errors.New("its kubelet reports " + node.Status.NodeInfo.KubeletVersion)
		case !servicesWorked:
			return nil
		}
		if err := servicesWork(node); err != nil {
			return err
		}
		var result check.Result
		err = check.Run(ctx, f.Client, []simulate.Node{{Name: name, Linux: true}}, check.Options{
			Namespace: f.Namespace, Agent: f.Agent, PodNetwork: true, Timeout: checkTimeout, Parallel: 1, OnResult: func(r check.Result) { result = r },
		})
		if err == nil && result.Verdict != check.Passed {
			err = errors.New("a new pod's check failed: " + result.Detail)
		}
		return err
	})
}

// kubeletOf returns the version that the node reports, or 0.0 if that is no version.
func kubeletOf(node *corev1.Node) *version.Version {
	if reported, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil {
		return reported
	}
	return version.MajorMinor(0, 0)
}

// servicesWork returns an error unless the node is Ready, and its agent's checks pass.
func servicesWork(node *corev1.Node) error {
	for _, kind := range []corev1.NodeConditionType{corev1.NodeReady, api.ConditionClusterIPReachable} {
		if condition := conditionOf(node, kind); condition.Status != corev1.ConditionTrue {
			return fmt.Errorf("it is not %s: %s", kind, condition.Message)
		}
	}
	return nil
}
