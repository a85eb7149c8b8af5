package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/coordinator/internal/faultproxy"
	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/internal/plan"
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
	proxied, err := cluster.NewClients(proxy.Config(""), 0)
	expect.Must(t, err)

	p := &poller{clients: proxied, sources: cluster.NewSources(proxied, api.DefaultNamespace)}
	for i, step := range [][2]string{
		{"v1.33.4-gke.1", "1.33.4"},
		{"v1.34.1", "1.33.4"},
		{"v1.33.4", "1.33.4"}, // the upgrade is under way
		{"v1.34.1", "1.33.4"},
		{"v1.34.1", "1.33.4"},
		{"v1.34.1", "1.34.1"},
		{"v1.33.4", "1.33.4"}, // a rollback counts at once
	} {
		version.Store(&step[0])
		if got, err := p.poll(t.Context()); err != nil || got.serverVersion.String() != step[1] {
			t.Errorf("poll %d: version %s, error %v", i, got.serverVersion, err)
		}
	}
}

func TestProbesChangeTheAddressOnlyOnLastingEvidence(t *testing.T) {
	at := func(host string, source state.Source) state.APIServer {
		return state.APIServer{URL: "https://" + host, Source: source}
	}
	site := &plan.Site{}
	site.Name = "a"
	c := plan.Cluster{Sites: []*plan.Site{site}, Addresses: plan.Addresses{
		KubeProxy: at("old", state.SourceKubeProxyConfig), ClusterInfo: at("new", state.SourceClusterInfo), Endpoints: []string{"https://endpoint"},
	}}
	var answering string
	probe := func(_ context.Context, server state.APIServer) error {
		if !strings.Contains(answering, server.Host()) {
			return errors.New("no answer")
		}
		return nil
	}
	p, now := &prober{probe: probe}, time.Now()
	restart := func() { p = &prober{probe: probe} }
	unserved := func(synced int32) func() {
		return func() {
			site.Status = v1alpha1.SiteStatus{APIServer: "https://old", APIServerSource: state.SourceKubeProxyConfig, Managed: 2, Synced: synced,
				Conditions: []metav1.Condition{{Type: string(v1alpha1.ConditionReady), Reason: string(v1alpha1.ReasonNodesUnserved)}}}
		}
	}

	for _, step := range []struct {
		what, answering string
		before          func()
		// want has the address after each round of probes.
		want string
	}{
		{"kube-proxy's address is dead at the install", "new endpoint", nil, "new"},
		{"it answers for a moment", "old new endpoint", nil, "new new"},
		{"it is dead again", "new endpoint", nil, "new"},
		{"the coordinator's own network fails", "", nil, "new new new new"},
		{"it answers for good, after a restart", "old new endpoint", restart, "new new old"},
		{"it fails for a moment, during a restart", "new endpoint", restart, "old old"},
		{"the coordinator reaches only the endpoint", "endpoint", nil, "old old old old"},
		{"one node cannot reach it either", "endpoint", unserved(1), "old old old old"},
		{"no node can", "endpoint", func() { unserved(0)(); c.Addresses.ClusterInfo.URL = "https://old" }, "old old endpoint endpoint"},
	} {
		if answering = step.answering; step.before != nil {
			step.before()
		}
		var got []string
		for range strings.Fields(step.want) {
			now = now.Add(pollPeriod)
			c.Addresses.PassedOver = p.passOver(t.Context(), c, now)
			c.Published = plan.Resolve(c).PlanState(1)
			got = append(got, c.Published.APIServers[0].Host())
		}
		if strings.Join(got, " ") != step.want {
			t.Fatalf("when %s, the addresses are %v; want %s", step.what, got, step.want)
		}
	}
}

func TestALeaderThatNeverCatchesUpIsRestarted(t *testing.T) {
	var h health
	h.catchUp.set(errBehind)
	for _, tc := range []struct {
		after       time.Duration
		ready, live bool
	}{{0, true, true}, {5 * time.Second, false, true}, {time.Minute, false, false}} {
		now := h.catchUp.since.Add(tc.after)
		if ready, live := h.ready(now) == nil, h.live(now) == nil; ready != tc.ready || live != tc.live {
			t.Errorf("after %v: ready=%t, live=%t", tc.after, ready, live)
		}
	}
}

func TestAFrozenProcessDoesNotPutOffTheNextSnapshot(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{
		time.Millisecond: 50 * time.Millisecond, 100 * time.Millisecond: 900 * time.Millisecond, time.Minute: 3 * time.Second,
	} {
		if got := pauseAfter(took); got != want {
			t.Errorf("a Snapshot that took %v is followed by a pause of %v, want %v", took, got, want)
		}
	}
}
