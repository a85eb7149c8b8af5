package coordinator

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/wake"
)

// syncNode gives a Node all of its changes in one patch.
func (l *leader) syncNode(ctx context.Context, name string) error {
	node, p := l.tracker.Plan(name)
	if node == nil || p.Blocked != "" || p.Patch.Empty() || !l.nodes.MayWrite(name) {
		return nil
	}
	err := l.metrics.Write(metrics.Node, func() error {
		return l.patch("nodes", name).Body(p.Patch.JSON(node)).Do(ctx).Error()
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if !apierrors.IsConflict(err) {
		for _, role := range p.Patch.Roles() {
			l.metrics.Role(role, err == nil)
		}
	}
	if err != nil {
		return err
	}
	for range p.BadRoles {
		l.metrics.Role(metrics.InvalidRole, false)
	}
	l.tracker.Wrote(node)
	l.report(aboutNode(node), p.Events...)
	return nil
}

// syncNodeStatus opens the readiness gate of a node's proxy, and writes the Node's condition.
func (l *leader) syncNodeStatus(ctx context.Context, name string) error {
	if l.busy() {
		wake.Sleep(ctx, siteDelay) // the worker waits, since a timer for each node would cost more with every node
		l.nodeStatus.Add(name)
		return nil
	}
	node, p := l.tracker.Plan(name)
	// A patch that is due goes first, and its result brings the node back here.
	if node == nil || p.Blocked != "" || !p.Patch.Empty() {
		return nil
	}
	if p.SyncedPod == nil && p.Reachability == node.Reachability || !l.nodeStatus.MayWrite(name) {
		return nil
	}
	if pod := p.SyncedPod; pod != nil {
		gate := condition{Type: api.ReadinessGateSynced, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
		if err := l.metrics.Write(metrics.Pod, func() error {
			return l.patch("pods", pod.Name).Namespace(pod.Namespace).SubResource("status").
				Body(gate.patch(metav1.ObjectMeta{UID: pod.UID})).Do(ctx).Error()
		}); ignoreNotFound(err) != nil {
			return err
		}
	}
	if p.Reachability == node.Reachability {
		return nil
	}

	reach := condition{
		Type: api.ConditionClusterIPReachable, Status: p.Reachability.Status, Reason: p.Reachability.Cause, Message: p.Reachability.Message,
		LastHeartbeatTime: metav1.Now(),
	}
	if p.Reachability.Status != node.Reachability.Status {
		reach.LastTransitionTime = reach.LastHeartbeatTime
	}
	if err := l.metrics.Write(metrics.NodeStatus, func() error {
		return l.patch("nodes", name).SubResource("status").
			Body(reach.patch(metav1.ObjectMeta{UID: node.UID, ResourceVersion: node.ResourceVersion})).Do(ctx).Error()
	}); err != nil {
		return ignoreNotFound(err)
	}
	l.tracker.Wrote(node)
	if event, news := p.Reachability.Event(node.Reachability); news {
		l.report(aboutNode(node), event)
	}
	return nil
}

// patch starts a strategic merge patch, which an API server applies without
// turning the whole object into JSON and back. The reply is kept short, and is
// not decoded: the watch brings the same object.
func (l *leader) patch(resource, name string) *rest.Request {
	const metadataOnly = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	return l.clients.CoreV1().RESTClient().Patch(types.StrategicMergePatchType).Resource(resource).Name(name).
		SetHeader("Accept", metadataOnly+","+runtime.ContentTypeJSON)
}

// condition is a Node's or a Pod's. In the API's own types a zero time encodes
// as null, which in a patch would erase the stored one.
type condition struct {
	Type               string                 `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	Reason             api.Cause              `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
	LastHeartbeatTime  metav1.Time            `json:"lastHeartbeatTime,omitzero"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime,omitzero"`
}

// patch returns a strategic merge patch that leaves the other conditions alone.
func (c condition) patch(preconditions metav1.ObjectMeta) []byte {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			Conditions []condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata, patch.Status.Conditions = preconditions, []condition{c}
	data, _ := json.Marshal(patch) // nothing in it can fail to encode
	return data
}

func aboutNode(node *plan.Node) subject {
	return subject{apiVersion: "v1", kind: "Node", name: node.Name, uid: node.UID}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
