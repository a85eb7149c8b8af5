package coordinator

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	pollPeriod = 10 * time.Second
	// confirmPolls is how many polls in a row must agree before proxies are rolled on their word.
	confirmPolls = 3
)

var ciliumNodeConfigs = schema.GroupVersionResource{Group: "cilium.io", Version: "v2", Resource: "ciliumnodeconfigs"}

// polled is what cannot be watched.
type polled struct {
	serverVersion *version.Version
	// ciliumNodeConfigs are polled since their CRD may come and go.
	ciliumNodeConfigs []plan.Cilium
	// addressConflict is the pair of addresses for which kubeProxyIsStale was found out.
	addressConflict  addressConflict
	kubeProxyIsStale bool
}

// addressConflict is set when kube-proxy's ConfigMap and cluster-info disagree. The
// first is the better source, but nothing updates it when the address changes.
type addressConflict struct{ kubeProxy, clusterInfo state.APIServer }

func conflictIn(a plan.Addresses) addressConflict {
	if !a.Usable(a.KubeProxy) || !a.Usable(a.ClusterInfo) || a.KubeProxy.URL == a.ClusterInfo.URL {
		return addressConflict{}
	}
	return addressConflict{a.KubeProxy, a.ClusterInfo}
}

func (p polled) addTo(cluster *plan.Cluster) {
	cluster.ServerVersion = p.serverVersion
	cluster.Cilium = append(cluster.Cilium, p.ciliumNodeConfigs...)
	cluster.Addresses.KubeProxyIsStale = p.kubeProxyIsStale
}

// poller remembers enough of earlier polls to ride out a contrary answer.
type poller struct {
	clients clients
	sources *sources
	answers func(context.Context, state.APIServer) bool

	last polled
	// newer and contrary count the polls in a row that differed from last.
	newer, contrary int
}

func (p *poller) poll(ctx context.Context) (polled, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*pollPeriod)
	defer cancel()
	current, err := p.clients.serverVersion(ctx)
	if err != nil {
		return polled{}, err
	}
	// During an upgrade both versions answer, and kube-proxy must not be newer than either.
	if p.newer++; p.last.serverVersion == nil || !p.last.serverVersion.LessThan(current) || p.newer >= confirmPolls {
		p.last.serverVersion, p.newer = current, 0
	}

	var configs []plan.Cilium
	if len(p.sources.cilium.List()) > 0 {
		if configs, err = p.clients.ciliumNodeConfigs(ctx); err != nil {
			return polled{}, err
		}
	}
	p.last.ciliumNodeConfigs = configs
	p.resolveConflict(ctx)
	return p.last, nil
}

func (p *poller) resolveConflict(ctx context.Context) {
	d := conflictIn(p.sources.addresses())
	stale := d != addressConflict{} && !p.answers(ctx, d.kubeProxy) && (p.last.kubeProxyIsStale || p.answers(ctx, d.clusterInfo))
	switch {
	case d != p.last.addressConflict:
		inUse := slices.Contains(p.sources.published().APIServers, d.kubeProxy)
		p.last.addressConflict, p.last.kubeProxyIsStale, p.contrary = d, stale && !inUse, 0
	case stale == p.last.kubeProxyIsStale:
		p.contrary = 0
	case p.contrary+1 >= confirmPolls:
		p.last.kubeProxyIsStale, p.contrary = stale, 0
	default:
		p.contrary++
	}
}

func (c clients) serverVersion(ctx context.Context) (*version.Version, error) {
	var info apiversion.Info
	body, err := c.Discovery().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &info)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	parsed, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	return parsed, nil
}

func (c clients) ciliumNodeConfigs(ctx context.Context) ([]plan.Cilium, error) {
	list, err := c.dynamic.Resource(ciliumNodeConfigs).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read CiliumNodeConfigs: %w", err)
	}
	var configs []plan.Cilium
	for i := range list.Items {
		if config, sets := plan.CiliumFrom(&list.Items[i]); sets {
			configs = append(configs, config)
		}
	}
	return configs, nil
}
