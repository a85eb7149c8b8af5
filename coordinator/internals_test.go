package coordinator

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/coordinator/internal/faultproxy"
	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestTheFenceStopsAFrozenLeadersWrites(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	f := &fence{}
	client := &http.Client{Transport: f.guard(server.Client().Transport)}
	passes := func(method string) bool {
		req, err := http.NewRequestWithContext(t.Context(), method, server.URL, strings.NewReader("{}"))
		expect.Must(t, err)
		resp, err := client.Do(req)
		return err == nil && resp.Body.Close() == nil
	}

	if passes(http.MethodPatch) || !passes(http.MethodGet) || f.stuck() != nil {
		t.Error("a standby must read, not write, and be healthy")
	}
	for _, tc := range []struct {
		since           time.Duration
		writes, healthy bool
	}{{0, true, true}, {renewDeadline + time.Second, false, true}, {time.Minute, false, false}} {
		f.renewed.Store(new(time.Now().Add(-tc.since)))
		if writes, healthy := passes(http.MethodPatch), f.stuck() == nil; writes != tc.writes || healthy != tc.healthy {
			t.Errorf("%v after a renewal: writes=%t, healthy=%t", tc.since, writes, healthy)
		}
	}
}

func TestPollsRideOutAContraryAnswer(t *testing.T) {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	var version atomic.Pointer[string]
	proxy, err := faultproxy.Start(server.Config, func(req faultproxy.Request) faultproxy.Fault {
		if req.URL.Path == "/version" {
			return faultproxy.Fault{Status: http.StatusOK, Body: fmt.Sprintf(`{"gitVersion": %q}`, *version.Load())}
		}
		return faultproxy.Fault{}
	})
	expect.Must(t, err)
	defer proxy.Close()
	direct, err := cluster.NewClients(server.Config, 0)
	expect.Must(t, err)
	proxied, err := cluster.NewClients(proxy.Config(""), 0)
	expect.Must(t, err)

	for _, cm := range [][3]string{{"kube-system", "kube-proxy", "old"}, {"kube-public", "cluster-info", "new"}} {
		expect.Must(t, server.Apply(t.Context(), fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s},
  data: {kubeconfig: "clusters: [{cluster: {server: 'https://%s.invalid'}}]"}}`, cm[0], cm[1], cm[2])))
	}
	var answering string
	p := &poller{clients: proxied, sources: cluster.NewSources(direct, api.DefaultNamespace), answers: func(_ context.Context, s state.APIServer) bool {
		return strings.Contains(answering, strings.TrimSuffix(s.Host(), ".invalid"))
	}}
	expect.Must(t, p.sources.KubeProxy.Load(t.Context()))
	expect.Must(t, p.sources.ClusterInfo.Load(t.Context()))

	for i, step := range []struct {
		version, answering string
		wantVersion        string
		wantStale          bool
	}{
		{"v1.33.4-gke.1", "new", "1.33.4", true},
		{"v1.34.1", "old new", "1.33.4", true},
		{"v1.33.4", "new", "1.33.4", true}, // the upgrade is under way
		{"v1.34.1", "old new", "1.33.4", true},
		{"v1.34.1", "old new", "1.33.4", true},
		{"v1.34.1", "old new", "1.34.1", false},
		{"v1.33.4", "", "1.33.4", false}, // a rollback counts at once
		{"v1.33.4", "", "1.33.4", false},
		{"v1.33.4", "", "1.33.4", false}, // with neither answering, the fault is the coordinator's own
	} {
		version.Store(&step.version)
		answering = step.answering
		got, err := p.poll(t.Context())
		if err != nil || got.serverVersion.String() != step.wantVersion || got.kubeProxyIsStale != step.wantStale {
			t.Errorf("poll %d: version %s, stale=%t, error %v", i, got.serverVersion, got.kubeProxyIsStale, err)
		}
	}
}
