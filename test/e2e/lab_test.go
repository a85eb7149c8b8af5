package e2e

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/strictdial"
	"github.com/mooring-dev/mooring/test/lab"
)

// These tests check the lab's own instruments, which the other tests take on trust.

func TestLabNode(t *testing.T) {
	lab.Parallel(t)
	l, ctx := lab.Shared(t), t.Context()
	node := l.NewNode(t, lab.NodeOptions{Name: "lab-node", Subnet: "10.200.0.0/24", IPv6: true, DMI: map[string]string{"sys_vendor": "Hetzner"}})
	service := l.NewEchoService(t, "lab-node")
	pod, err := node.RunPod(ctx, "lab-node")
	expect.Must(t, err)

	if got, err := node.Run(ctx, "cat", "/sys/class/dmi/id/sys_vendor", "/proc/sys/kernel/hostname"); got != "Hetzner\nlab-node\n" {
		t.Errorf("the node says %q, %v", got, err)
	}
	if got, err := providerNode.Patiently().Fetch(ctx, pod.URL()); got != pod.Name {
		t.Errorf("the pod answered another node with %q, %v", got, err)
	}
	if service.Check(ctx, node) == nil || service.Check(ctx, pod) == nil {
		t.Error("a ClusterIP answered on a node with no proxy")
	}

	proxy, err := node.StartProxy(ctx, lab.NFTables)
	expect.Must(t, err)
	expect.Eventually(t, "the Service to answer in both families", func(ctx context.Context) error {
		_, err := node.Fetch(ctx, service.URLv6)
		return errors.Join(err, service.Check(ctx, pod))
	})
	expect.Must(t, service.MoveTo(ctx, providerNode.Host))
	expect.Eventually(t, "the proxy to follow the endpoint", func(ctx context.Context) error { return service.Check(ctx, node) })

	proxy.Kill()
	traffic := lab.KeepConnecting(ctx, node.Host, service.URL)
	expect.Must(t, service.Move(ctx))
	expect.Eventually(t, "the dead proxy's rules to lead nowhere", func(ctx context.Context) error {
		if _, err := node.Fetch(ctx, service.URL); err == nil {
			return errors.New("the old endpoint still answers")
		}
		return nil
	})
	expect.Must(t, proxy.Start(ctx))
	expect.Eventually(t, "the restarted proxy to catch up", func(ctx context.Context) error { return service.Check(ctx, node) })
	if seen := traffic.Stop(); seen.Failures == 0 || seen.Failures == seen.Attempts || seen.Longest == 0 {
		t.Errorf("the client missed the outage: %v", seen)
	}
}

func TestLabTrafficTellsADropFromASlowAnswer(t *testing.T) {
	lab.Parallel(t)
	l, ctx := lab.Shared(t), t.Context()
	host := l.NewHost(t, lab.HostOptions{Name: "lab-traffic", Subnet: "10.200.2.0/24"})
	listener, err := net.Listen("tcp", lab.RouterIP+":0")
	expect.Must(t, err)
	var answered atomic.Bool
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(2 * time.Second) // longer than the kernel waits before it sends a SYN again
		answered.Store(true)
	})}
	go server.Serve(listener) //nolint:errcheck // it always ends with an error, on Close
	defer server.Close()

	_, err = host.Run(ctx, "iptables", "-A", "OUTPUT", "-p", "tcp", "--syn", "-m", "statistic", "--mode=nth", "--every=1000000", "--packet=0", "-j", "DROP")
	expect.Must(t, err)
	traffic := lab.KeepConnecting(ctx, host, "http://"+listener.Addr().String())
	expect.Eventually(t, "an answer", func(context.Context) error {
		if !answered.Load() {
			return errors.New("no request has been answered")
		}
		return nil
	})
	if seen := traffic.Stop(); seen.Failures != 1 || !errors.Is(seen.LastError, strictdial.ErrRetransmitted) {
		t.Errorf("with the first SYN dropped and the other connections answered slowly, want one failure: %v", seen)
	}
}

func TestLabNetwork(t *testing.T) {
	lab.Parallel(t)
	l, ctx := lab.Shared(t), t.Context()
	open := l.NewHost(t, lab.HostOptions{Name: "lab-open", Subnet: "10.200.1.7/32"})
	hidden := l.NewHost(t, lab.HostOptions{Name: "lab-hidden", Subnet: "10.200.1.0/24", BehindNAT: true})
	onRouter, err := net.Listen("tcp", lab.RouterIP+":0")
	expect.Must(t, err)
	onOpen, err := open.Listen("tcp", "10.200.1.7:0")
	expect.Must(t, err)
	onHidden, err := hidden.Listen("tcp", hidden.IP.String()+":0")
	expect.Must(t, err)
	defer onRouter.Close()
	defer onOpen.Close()
	defer onHidden.Close()

	// source connects, and returns the address that the listener saw.
	source := func(ctx context.Context, from *lab.Host, to net.Listener) (string, error) {
		conn, err := from.Dial(ctx, "tcp", to.Addr().String())
		if err != nil {
			return "", err
		}
		defer conn.Close()
		accepted, err := to.Accept()
		if err != nil {
			return "", err
		}
		defer accepted.Close()
		return accepted.RemoteAddr().String(), nil
	}
	reaches := func(from *lab.Host, to net.Listener) {
		t.Helper()
		expect.Eventually(t, from.Name+" to reach "+to.Addr().String(), func(ctx context.Context) error {
			seen, err := source(ctx, from, to)
			if translated := !strings.HasPrefix(seen, from.IP.String()+":"); err == nil && translated != (from == hidden) {
				t.Errorf("%s appeared as %s", from.Name, seen)
			}
			return err
		})
	}
	blocked := func(from *lab.Host, to net.Listener) {
		t.Helper()
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, err := source(ctx, from, to); err == nil {
			t.Errorf("%s reached %s", from.Name, to.Addr())
		}
	}

	reaches(open, onRouter)
	reaches(hidden, onRouter)
	reaches(hidden, onOpen)
	blocked(open, onHidden)

	expect.Must(t, open.CutPeers(ctx))
	blocked(hidden, onOpen)
	reaches(open, onRouter)
	expect.Must(t, open.RestorePeers(ctx))

	expect.Must(t, open.CutLink(ctx))
	blocked(open, onRouter)
	expect.Must(t, open.RestoreLink(ctx))
	reaches(hidden, onOpen)

	// Every host's traffic passes the router, which has links to hosts and no others.
	for _, family := range []string{"-4", "-6"} {
		if routes, err := l.Run(ctx, "ip", family, "route", "show", "default"); routes != "" || err != nil {
			t.Errorf("the router has a way out: %s%v", routes, err)
		}
	}
	links, err := net.Interfaces()
	expect.Must(t, err)
	for _, link := range links {
		if link.Name != "lo" && !strings.HasPrefix(link.Name, "host") {
			t.Errorf("the router has the link %s", link.Name)
		}
	}
}
