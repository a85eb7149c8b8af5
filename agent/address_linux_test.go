package agent_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestTheAgentFollowsTheNodesAddress(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		hosttest.Shell(t, "ip link add eth0 up type bridge; ip address add 192.0.2.1/24 dev eth0; ip address add 203.0.113.1/32 dev eth0")
		f := newFixture(t)
		f.listenOnNode = true
		f.startAgent()
		awaitLost := func(want netip.Addr) {
			f.await(fmt.Sprint("the lost address to be ", want), func(got *facts.Facts) bool { return got.LostAddress == want })
		}
		awaitListenerOn := func(ip string) {
			dial := func(ip string) error {
				conn, err := net.Dial("tcp", ip+":10359")
				if err == nil {
					conn.Close()
				}
				return err
			}
			expect.Eventually(t, "a listener on "+ip, func(context.Context) error { return dial(ip) })
			if dial("203.0.113.1") == nil {
				t.Error("the agent listens on an address that is not the Node's")
			}
		}
		awaitLost(netip.Addr{})
		awaitListenerOn("192.0.2.1")

		hosttest.Shell(t, "ip address delete 192.0.2.1/24 dev eth0; ip address add 192.0.2.50/24 dev eth0")
		awaitLost(netip.MustParseAddr("192.0.2.1"))
		f.awaitReady()

		// The second address stands for one that a cloud keeps for a pod.
		_, err := f.Client.CoreV1().Nodes().Patch(t.Context(), hosttest.NodeName, types.MergePatchType, []byte(
			`{"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.50"}, {"type": "InternalIP", "address": "192.0.2.51"}]}}`), metav1.PatchOptions{}, "status")
		expect.Must(t, err)
		awaitLost(netip.Addr{})
		awaitListenerOn("192.0.2.50")
	})
}
