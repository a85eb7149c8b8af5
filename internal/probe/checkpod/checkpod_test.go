package checkpod

import (
	"net"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/internal/probe"
)

var loopback = []netip.Addr{netip.MustParseAddr("127.0.0.1")}

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String())
}

// reserve returns addresses that differ, and at which nothing listens.
func reserve(t *testing.T) (one, two netip.AddrPort) {
	first, one := listen(t)
	second, two := listen(t)
	first.Close()
	second.Close()
	return one, two
}

func TestRun(t *testing.T) {
	other, open := listen(t)
	go serve(other, "not the token")
	own, closed := reserve(t)
	otherFamily := netip.AddrPortFrom(netip.IPv6Loopback(), own.Port())

	got, err := Run(t.Context(), Task{
		NewService: []netip.AddrPort{own, otherFamily, open}, Token: "token", SyncTimeout: time.Millisecond,
		Service: []netip.AddrPort{closed}, Endpoints: []netip.AddrPort{open, otherFamily, closed},
	}, loopback)
	if err != nil ||
		!slices.Equal(got.NewService, []Attempt{{own, probe.Answered}, {open, probe.WrongServer}}) ||
		!slices.Equal(got.Service, []Attempt{{closed, probe.Refused}}) ||
		!slices.Equal(got.Endpoints, []Attempt{{open, probe.Answered}, {closed, probe.Refused}}) {
		t.Errorf("got %+v, %v", got, err)
	}

	if got, err := Run(t.Context(), Task{NewService: []netip.AddrPort{otherFamily}}, loopback); err == nil {
		t.Errorf("with nothing to try it reported %+v", got)
	}
}

func TestAHandshakeMustFinish(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	finishes := netip.MustParseAddrPort(server.Listener.Addr().String())
	_, stalls := listen(t) // the kernel opens the connection, and nothing ever answers
	own, _ := reserve(t)

	got, err := Run(t.Context(), Task{NewService: []netip.AddrPort{own}, Token: "token", Service: []netip.AddrPort{finishes, stalls}, TLS: true}, loopback)
	if err != nil || !slices.Equal(got.Service, []Attempt{{finishes, probe.Answered}, {stalls, probe.Stalled}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
