package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/coordinator/internal/work"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/wake"
)

// persistentFailures is how often a write may fail with a server error, in about 13 s, before that counts as a refusal.
const persistentFailures = 8

// notAboutContent matches the refusals of the authorizer, and of an admission plugin that is not ready.
var notAboutContent = regexp.MustCompile(`cannot \w+ resource "|not yet ready to handle request`)

// syncNode sends a Node's patch.
func (l *leader) syncNode(ctx context.Context, name string) error {
	node, p := l.tracker.Plan(name)
	if node == nil || !p.Needs(plan.WritePatch) || !l.nodes.MayWrite(name) {
		return nil
	}
	var reply corev1.Node
	err := l.metrics.Write(metrics.Node, func() error {
		request := l.patch("nodes", name).Body(p.Patch.JSON(node))
		if p.Patch.ChangesTaints() {
			return request.Do(ctx).Into(&reply)
		}
		// The metadata shows whether labels and annotations were stored, and is a fraction of a Node.
		const metadataOnly = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
		var partial metav1.PartialObjectMetadata
		err := request.SetHeader("Accept", runtime.ContentTypeProtobuf+metadataOnly+","+runtime.ContentTypeJSON).Do(ctx).Into(&partial)
		reply.ObjectMeta = partial.ObjectMeta
		return err
	})
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		for _, role := range p.Patch.Roles() {
			l.metrics.Role(role, metav1.HasLabel(reply.ObjectMeta, api.RolePrefix+role))
		}
	}
	if err != nil {
		return l.writeFailed(l.nodes, node, &p, plan.WritePatch, err)
	}
	for range p.BadRoles {
		l.metrics.Role(metrics.InvalidRole, false)
	}
	l.wrote(node, &p, plan.WriteResult{Write: plan.WritePatch, Node: withoutFacts(&reply)})
	return nil
}

// syncNodeStatus writes the Node's condition.
func (l *leader) syncNodeStatus(ctx context.Context, name string) error {
	if l.busy() {
		wake.Sleep(ctx, siteDelay) // the worker waits, since a timer for each node would cost more with every node
		l.nodeStatus.Add(name)
		return nil
	}
	node, p := l.tracker.Plan(name)
	if node == nil || !p.Needs(plan.WriteCondition) {
		return nil
	}
	reach := condition{
		Type: api.ConditionClusterIPReachable, Status: p.Reachability.Status, Reason: p.Reachability.Cause, Message: p.Reachability.Message,
		LastHeartbeatTime: metav1.Now(),
	}
	if p.Reachability.Status != node.Reachability.Status {
		reach.LastTransitionTime = reach.LastHeartbeatTime
	}
	var reply corev1.Node
	if err := l.metrics.Write(metrics.NodeStatus, func() error {
		return l.patch("nodes", name).SubResource("status").
			Body(reach.patch(metav1.ObjectMeta{UID: node.UID, ResourceVersion: node.ResourceVersion})).Do(ctx).Into(&reply)
	}); err != nil {
		return l.writeFailed(l.nodeStatus, node, &p, plan.WriteCondition, err)
	}
	l.wrote(node, &p, plan.WriteResult{Write: plan.WriteCondition, Node: withoutFacts(&reply)})
	return nil
}

// syncGate opens the readiness gate of a node's proxy.
func (l *leader) syncGate(ctx context.Context, name string) error {
	node, p := l.tracker.Plan(name)
	if node == nil || !p.Needs(plan.WriteGate) || !l.gates.MayWrite(name) {
		return nil
	}
	pod := p.SyncedPod
	gate := condition{Type: api.ReadinessGateSynced, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	var reply corev1.Pod
	if err := l.metrics.Write(metrics.Pod, func() error {
		return l.patch("pods", pod.Name).Namespace(pod.Namespace).SubResource("status").
			Body(gate.patch(metav1.ObjectMeta{UID: pod.UID})).Do(ctx).Into(&reply)
	}); err != nil {
		return l.writeFailed(l.gates, node, &p, plan.WriteGate, err)
	}
	l.wrote(node, &p, plan.WriteResult{Write: plan.WriteGate, Pod: plan.PodFrom(&reply, l.Namespace)})
	return nil
}

// writeFailed hands a refusal to the plan, which finds the change that caused it and tries that one
// again later. It returns any other error, so that the queue repeats the whole write.
func (l *leader) writeFailed(queue *work.Queue, node *plan.Node, p *plan.NodePlan, write plan.Write, err error) error {
	// A webhook chooses the status code of its refusal, and one that is slow may outlast our own timeout.
	byWebhook := strings.Contains(err.Error(), ` webhook "`) || errors.Is(err, context.DeadlineExceeded)
	// An API server that has just started forbids everything until its caches have filled. No field is at fault then.
	mayPass := apierrors.IsInternalError(err) || apierrors.IsForbidden(err) && notAboutContent.MatchString(err.Error())
	persists := p.IsRetry(write) || queue.NumRequeues(node.Name) >= persistentFailures
	if refused := isRefusal(err) && !mayPass || mayPass && persists; !refused && !byWebhook {
		return ignoreNotFound(err)
	}
	l.Log.Warn("A write was refused", "node", node.Name, "error", err)
	l.wrote(node, p, plan.WriteResult{Write: write, Refusal: err.Error()})
	return nil
}

func (l *leader) wrote(node *plan.Node, p *plan.NodePlan, result plan.WriteResult) {
	l.report(aboutNode(node), l.tracker.Wrote(node, p, result)...)
}

// withoutFacts reads the reply to a write, and saves parsing the facts that it repeats.
func withoutFacts(reply *corev1.Node) *plan.Node {
	delete(reply.Annotations, api.AnnotationFacts)
	return plan.NodeFrom(reply)
}

// patch starts a strategic merge patch, which an API server applies without turning the whole object into JSON and back.
func (l *leader) patch(resource, name string) *rest.Request {
	return l.clients.CoreV1().RESTClient().Patch(types.StrategicMergePatchType).Resource(resource).Name(name)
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
