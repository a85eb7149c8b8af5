// Package nodeclient is the API client of the programs that run on every node. It watches a few objects, and writes one annotation.
package nodeclient

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Client knows only the five kinds that those programs read. The full clientset would double their memory.
type Client struct {
	core, discovery, networking *rest.RESTClient
}

// NewClient returns a Client. It makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion,
		&corev1.Node{}, &corev1.NodeList{}, &corev1.ConfigMap{}, &corev1.ConfigMapList{}, &corev1.Service{}, &corev1.ServiceList{})
	scheme.AddKnownTypes(discoveryv1.SchemeGroupVersion, &discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{})
	scheme.AddKnownTypes(networkingv1.SchemeGroupVersion, &networkingv1.ServiceCIDR{}, &networkingv1.ServiceCIDRList{})
	metav1.AddToGroupVersion(scheme, networkingv1.SchemeGroupVersion)
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	metav1.AddToGroupVersion(scheme, discoveryv1.SchemeGroupVersion)

	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	core, err := groupClient(config, shared, scheme, "/api", corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	discovery, err := groupClient(config, shared, scheme, "/apis", discoveryv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	networking, err := groupClient(config, shared, scheme, "/apis", networkingv1.SchemeGroupVersion)
	return &Client{core, discovery, networking}, err
}

func groupClient(config *rest.Config, shared *http.Client, scheme *runtime.Scheme, path string, gv schema.GroupVersion) (*rest.RESTClient, error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = path, &gv
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1 // the publisher limits its own writes, and watches back off
	return rest.RESTClientForConfigAndClient(config, shared)
}

// Ping makes the cheapest request that needs both a working connection and valid credentials.
func (c *Client) Ping(ctx context.Context) error {
	err := c.core.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err) {
		return nil // that too is an answer
	}
	return err
}

// Annotate sets an annotation, under the name of the program that writes it. The patch carries the UID, so it fails if the Node has been re-created.
func (c *Client) Annotate(ctx context.Context, node *corev1.Node, program, key, value string) (*corev1.Node, error) {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	patch.Metadata = metav1.ObjectMeta{UID: node.UID, Annotations: map[string]string{key: value}}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	written := &corev1.Node{}
	err = c.core.Patch(types.MergePatchType).Resource("nodes").Name(node.Name).
		Param("fieldManager", program).Body(body).Do(ctx).Into(written)
	return written, err
}
