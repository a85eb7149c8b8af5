package nodeclient

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/internal/informer"
)

// Node returns an informer for one Node. Like the others, it calls changed after its first sync and every change.
func (c *Client) Node(name string, changed func()) *informer.Informer[corev1.Node] {
	return newInformer[corev1.Node](c.core, "", byName("nodes", name), changed)
}

// ConfigMap returns an informer for one ConfigMap.
func (c *Client) ConfigMap(namespace, name string, changed func()) *informer.Informer[corev1.ConfigMap] {
	return newInformer[corev1.ConfigMap](c.core, namespace, byName("configmaps", name), changed)
}

// Service returns an informer for one Service.
func (c *Client) Service(namespace, name string, changed func()) *informer.Informer[corev1.Service] {
	return newInformer[corev1.Service](c.core, namespace, byName("services", name), changed)
}

// Services returns an informer for the Services of a namespace.
func (c *Client) Services(namespace string, changed func()) *informer.Informer[corev1.Service] {
	return newInformer[corev1.Service](c.core, namespace, informer.Source{Name: "services"}, changed)
}

// EndpointSlices returns an informer for the EndpointSlices of one Service. Unless onlyOn is empty, it keeps only
// the endpoints on that node.
func (c *Client) EndpointSlices(namespace, service, onlyOn string, changed func()) *informer.Informer[discoveryv1.EndpointSlice] {
	source := informer.Source{Name: "endpointslices", Labels: discoveryv1.LabelServiceName + "=" + service}
	return newInformer(c.discovery, namespace, source, changed, func(slice *discoveryv1.EndpointSlice) {
		if onlyOn != "" {
			own := slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.NodeName, "") != onlyOn })
			slice.Endpoints = slices.Clone(own) // lets go of the array that held them all
		}
	})
}

// ServiceCIDRs returns an informer for the cluster's Service ranges.
func (c *Client) ServiceCIDRs(changed func()) *informer.Informer[networkingv1.ServiceCIDR] {
	return newInformer[networkingv1.ServiceCIDR](c.networking, "", informer.Source{Name: "servicecidrs"}, changed)
}

func byName(resource, name string) informer.Source {
	return informer.Source{Name: resource, Fields: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// newInformer watches the resource that source.Name names, and keeps objects without their managedFields,
// and without what trims take out.
func newInformer[T any, Object informer.Object[T]](client rest.Interface, namespace string, source informer.Source, changed func(), trims ...func(Object)) *informer.Informer[T] {
	source.PerNode = true
	lw := cache.NewFilteredListWatchFromClient(client, source.Name, namespace, func(*metav1.ListOptions) {})
	m := informer.New(source, listWatcher{lw}, func(object Object) *T {
		object.SetManagedFields(nil)
		for _, trim := range trims {
			trim(object)
		}
		return object
	})
	m.OnChange, m.OnSynced = func(_, _ *T) { changed() }, changed
	return m
}

// listWatcher gives a ListWatch the method names of a typed client.
type listWatcher struct{ lw *cache.ListWatch }

func (l listWatcher) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return l.lw.ListWithContext(ctx, options)
}

func (l listWatcher) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return l.lw.WatchWithContext(ctx, options)
}
