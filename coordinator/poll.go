package coordinator

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	pollPeriod = 10 * time.Second
	// confirmPolls is how many polls in a row must agree before a result that restarts proxies is believed.
	confirmPolls = 3
)

// polled holds the plan's inputs that cannot be watched.
type polled struct {
	serverVersion *version.Version
	// ciliumNodeConfigs are polled since their CRD may come and go.
	ciliumNodeConfigs []plan.Cilium
}

func (p polled) addTo(c *plan.Cluster) {
	c.ServerVersion = p.serverVersion
	c.Cilium = append(c.Cilium, p.ciliumNodeConfigs...)
}

// poller reads the inputs that cannot be watched, and debounces those that would restart proxies.
type poller struct {
	clients cluster.Clients
	sources *cluster.Sources

	last polled
	// newer counts the polls in a row that found a newer version than last.
	newer int
}

func (p *poller) poll(ctx context.Context) (polled, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*pollPeriod)
	defer cancel()
	current, err := p.clients.Version(ctx)
	if err != nil {
		return polled{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	// During an upgrade both versions answer, and kube-proxy must not be newer than either.
	if p.newer++; p.last.serverVersion == nil || !p.last.serverVersion.LessThan(current) || p.newer >= confirmPolls {
		p.last.serverVersion, p.newer = current, 0
	}

	var configs []plan.Cilium
	if len(p.sources.Cilium.List()) > 0 {
		if configs, err = p.clients.CiliumNodeConfigs(ctx); err != nil {
			return polled{}, err
		}
	}
	p.last.ciliumNodeConfigs = configs
	return p.last, nil
}

func (r *resolver) keepPolling(ctx context.Context) {
	p := &poller{clients: r.c.clients, sources: r.Sources}
	for wait := time.Duration(0); r.pollNow.Wait(ctx, wait); {
		if !r.Cilium.Synced() {
			wait = resolvePause
			continue
		}
		result, err := p.poll(ctx)
		if wait = pollPeriod; err != nil {
			wait = time.Second
		}
		r.mu.Lock()
		if r.pollErr = err; err == nil && !reflect.DeepEqual(r.polled, &result) {
			r.polled = &result
			r.changed.Raise()
		}
		r.mu.Unlock()
	}
}
