package faults

import (
	"context"
	"fmt"
	"strings"

	"github.com/mooring-dev/mooring/test/lab"
)

// A request is something that a real pod on the node asks of a Service.
type request func(context.Context, *Node) error

func fetch(ctx context.Context, from *lab.Pod, url string) error {
	_, err := from.Fetch(ctx, url)
	return err
}

const apiURL = "https://" + lab.KubernetesIP + "/livez"

func toAPI(ctx context.Context, n *Node) error { return fetch(ctx, n.Pod, apiURL) }

// toAPIFromHost is for faults of the node's own routes and chains, which only a hostNetwork pod meets.
func toAPIFromHost(ctx context.Context, n *Node) error { return fetch(ctx, n.hostPod, apiURL) }

func toOtherNode(ctx context.Context, n *Node) error { return fetch(ctx, n.Pod, n.cluster.farURL) }

func toSameNode(ctx context.Context, n *Node) error { return fetch(ctx, n.Pod, n.nearURL) }

func toItself(ctx context.Context, n *Node) error { return fetch(ctx, n.Pod, n.ownURL) }

func overIPv6(ctx context.Context, n *Node) error { return fetch(ctx, n.Pod, n.cluster.Dual.URLv6) }

// toUnchecked passes only if the proxy has followed the endpoint's last move.
func toUnchecked(ctx context.Context, n *Node) error { return n.unchecked.Check(ctx, n.Pod) }

// byName leads to an endpoint on the router, so that only the lookup goes to another node.
func byName(ctx context.Context, n *Node) error {
	return fetch(ctx, n.Pod, "http://"+n.unchecked.Name+".default.svc.cluster.local.")
}

// largeBothWays takes several full packets in each direction.
func largeBothWays(ctx context.Context, n *Node) error {
	text := strings.Repeat("x", 8000)
	answer, err := n.Pod.Fetch(ctx, n.cluster.farURL+"/echo?text="+text)
	if answer != text {
		return fmt.Errorf("a request of %d bytes did not come back: %.100s", len(text), fmt.Sprint(err)) // the error quotes the whole text
	}
	return nil
}

// repeatedly fails if any of 16 requests does, and so finds one bad endpoint of two.
func repeatedly(r request) request {
	return func(ctx context.Context, n *Node) error {
		for range 16 {
			if err := r(ctx, n); err != nil {
				return err
			}
		}
		return nil
	}
}
