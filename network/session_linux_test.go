package network

import (
	"net/netip"
	"testing"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

var testHub = podnet.Hub{Address: "203.0.113.10:51820", PodIP: netip.MustParseAddr("10.244.0.5"), Instance: "hub-1/0"}

func TestTheHubIsPingedOnlyWhileTrafficGoesUnanswered(t *testing.T) {
	var s session
	s.watch(wg.Status{}, func() bool { return true })
	for _, step := range []struct {
		what           string
		sent, received int64
		wantPing       bool
	}{
		{"silence", 0, 0, false}, {"a keepalive", keepaliveBytes, 0, false}, {"an exchange", 500, 500, false}, {"a request with no answer", 500, 0, true},
	} {
		pinged := false
		s.watch(wg.Status{Sent: s.last.Sent + step.sent, Received: s.last.Received + step.received}, func() bool { pinged = true; return true })
		if pinged != step.wantPing {
			t.Errorf("after %s, want a ping=%t", step.what, step.wantPing)
		}
	}
}

func TestALostHubIsDialledAgainBeforeItIsReported(t *testing.T) {
	var s session
	if s.aim(t.Context(), testHub, podnet.Outside) {
		t.Error("a daemon that has just started drops the kernel's session")
	}
	s.watch(wg.Status{}, func() bool { return true })
	for missed := 1; missed <= reportAfter; missed++ {
		s.watch(wg.Status{Sent: 500}, func() bool { return false })
		redials, reported := s.aim(t.Context(), testHub, podnet.Outside), s.problem().Reason == podnet.HubUnreachable
		if redials != (missed%redialAfter == 0) || reported != (missed == reportAfter) {
			t.Errorf("after %d missed pings: dials again=%t, reported=%t", missed, redials, reported)
		}
	}
}

func TestWhichChangesOfTheHubEndASession(t *testing.T) {
	restarted, notReady := testHub, testHub
	restarted.Instance, notReady.PodIP, notReady.Instance = "hub-1/1", netip.Addr{}, ""
	for _, change := range []struct {
		hub      podnet.Hub
		side     podnet.Side
		redial   bool
		endpoint string
	}{
		{testHub, podnet.Inside, false, "10.244.0.5:51820"}, {notReady, podnet.Inside, false, "10.244.0.5:51820"},
		{restarted, podnet.Inside, true, "10.244.0.5:51820"}, {testHub, podnet.Outside, true, "203.0.113.10:51820"},
	} {
		var s session
		s.aim(t.Context(), testHub, podnet.Inside)
		if redial := s.aim(t.Context(), change.hub, change.side); redial != change.redial || s.endpoint.String() != change.endpoint {
			t.Errorf("%+v: dials %s again=%t", change, s.endpoint, redial)
		}
	}
}
