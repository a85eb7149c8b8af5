package bundle

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/pager"

	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// ownPrefix starts the name of each of Mooring's objects. The namespace may hold other people's too.
const ownPrefix = "mooring-"

// source is a list of objects.
type source struct {
	file     string
	resource schema.GroupVersionResource
	// own limits the list to Mooring's objects in its namespace. fields selects from all namespaces instead.
	own    bool
	fields string
	// hasEnv is set if the objects hold env values that other files may quote.
	hasEnv bool
}

var (
	podResource   = corev1.SchemeGroupVersion.WithResource("pods")
	eventResource = corev1.SchemeGroupVersion.WithResource("events")

	objectSources = []source{
		{file: "sites.json", resource: v1alpha1.SiteResource, hasEnv: true},
		{file: "nodes.json", resource: corev1.SchemeGroupVersion.WithResource("nodes")},
		{file: "configmaps.json", resource: corev1.SchemeGroupVersion.WithResource("configmaps"), own: true},
		{file: "pods.json", resource: podResource, own: true, hasEnv: true},
		{file: "daemonsets.json", resource: appsv1.SchemeGroupVersion.WithResource("daemonsets"), own: true, hasEnv: true},
		{file: "deployments.json", resource: appsv1.SchemeGroupVersion.WithResource("deployments"), own: true},
		{file: "podtemplates.json", resource: corev1.SchemeGroupVersion.WithResource("podtemplates"), own: true},
		// The revisions hold earlier env values, which an Event may still quote.
		{file: "controllerrevisions.json", resource: appsv1.SchemeGroupVersion.WithResource("controllerrevisions"), own: true},
		{file: "leases.json", resource: coordinationv1.SchemeGroupVersion.WithResource("leases"), own: true},
		{file: "services.json", resource: corev1.SchemeGroupVersion.WithResource("services"), own: true},
		{file: "endpointslices.json", resource: discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), own: true},
	}
	eventSources = []source{
		{file: "events/mooring.json", resource: eventResource, own: true},
		{file: "events/nodes.json", resource: eventResource, fields: "involvedObject.kind=Node"},
		{file: "events/sites.json", resource: eventResource, fields: "involvedObject.kind=Site"},
	}
)

// Collect reads the objects and Events, and the logs on the first few of the nodes. It never reads a Secret.
func (b *Bundle) Collect(ctx context.Context, nodes []Node) {
	if knowsEnv := b.readAll(ctx, objectSources); !knowsEnv {
		b.Miss(Gap{What: "Events and logs", Why: "they may quote env values, and not all objects that hold those could be read"})
		return
	}
	b.readAll(ctx, eventSources)
	b.readLogs(ctx, nodes)
}

// readAll reports whether it read every source that has env values.
func (b *Bundle) readAll(ctx context.Context, sources []source) bool {
	var (
		reading  sync.WaitGroup
		lacksEnv atomic.Bool
	)
	for _, s := range sources {
		reading.Go(func() {
			if err := b.read(ctx, s); err != nil && !apierrors.IsNotFound(err) { // without the CRD there are no Sites
				b.Miss(Gap{What: s.file, Why: err.Error()})
				lacksEnv.CompareAndSwap(false, s.hasEnv)
			}
		})
	}
	reading.Wait()
	return !lacksEnv.Load()
}

func (b *Bundle) read(ctx context.Context, s source) error {
	namespace := metav1.NamespaceAll
	if s.own {
		namespace = b.namespace
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return b.dynamic.Resource(s.resource).Namespace(namespace).List(ctx, options)
	})
	pages.PageBufferSize = 1
	items := []json.RawMessage{}
	err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: s.fields}, func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		if s.own && !strings.HasPrefix(object.GetName(), ownPrefix) { // an Event's name starts with its object's
			return nil
		}
		object.SetManagedFields(nil)
		unstructured.RemoveNestedField(object.Object, "status", "images") // most of a Node, and it names the user's workloads
		b.mu.Lock()
		defer b.mu.Unlock()
		encoded, err := json.Marshal(b.secrets.strip(object.Object))
		if items = append(items, encoded); err == nil && s.resource == podResource {
			err = b.addPod(encoded)
		}
		return err
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.lists[s.file] = items
	}
	return err
}
