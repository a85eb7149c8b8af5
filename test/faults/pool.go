package faults

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
)

// pool holds the nodes of one layout, and lends each to one fault at a time.
type pool struct {
	cluster *Cluster
	// owner is the test that the nodes last for.
	owner   *testing.T
	layout  Layout
	perNode int
	free    chan *Node

	faults, nodes atomic.Int32
}

// reserve counts one more fault, and adds a node if the others have their share.
func (p *pool) reserve() {
	if int(p.faults.Add(1)-1)%p.perNode != 0 {
		return
	}
	name := fmt.Sprint(p.layout, "-", p.nodes.Add(1))
	// If the node does not start, the owner fails or skips, which ends only this goroutine. The pool then holds a nil.
	var starting sync.WaitGroup
	starting.Go(func() {
		var n *Node
		defer func() { p.free <- n }()
		n = p.cluster.NewNode(p.owner, name, p.layout)
	})
	starting.Wait()
}

// take waits for a free node, and keeps it until the test ends.
func (p *pool) take(t *testing.T) *Node {
	t.Helper()
	n := <-p.free
	t.Cleanup(func() { p.free <- n })
	if n == nil {
		t.Fatalf("a node of the layout %s did not start", p.layout)
	}
	t.Logf("on %s", n.Name)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.Report(t.Context()))
		}
	})
	return n
}
