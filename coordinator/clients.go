package coordinator

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cluster/slim"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/version"
)

// clients share one connection and one rate limit.
type clients struct {
	kubernetes.Interface
	dynamic   dynamic.Interface
	sites     dynamic.ResourceInterface
	slimNodes informer.Client[*corev1.NodeList]
}

func newClients(config *rest.Config, qps float32) (clients, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = api.CoordinatorName + "/" + version.String()
	config.QPS = -1 // client-go's default of 5 is 17 minutes for 5,000 Nodes
	if qps > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(qps, max(1, int(qps)))
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return clients{}, err
	}
	var c clients
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient); err != nil {
		return clients{}, err
	}
	c.sites = c.dynamic.Resource(v1alpha1.SiteResource)
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if c.slimNodes, err = slim.Nodes(config, httpClient); err != nil {
		return clients{}, err
	}
	c.Interface, err = kubernetes.NewForConfigAndClient(config, httpClient)
	return c, err
}
