package plan

import (
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
)

// Most of what a Node says, thousands of others say too, so the inputs share one copy of it.

const (
	// poolBytes bounds what a pool keeps alive. Nodes choose the values, and some never repeat.
	poolBytes = 128 << 10
	// poolOverhead is roughly what an entry costs beside its text.
	poolOverhead = 64
)

// pool hands out the first value that it was given for a key. When full, it starts afresh.
type pool[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
	bytes  int
}

func (p *pool[K, V]) share(key K, size int, value func() V) V {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known, found := p.values[key]; found {
		return known
	}
	if p.bytes += size + poolOverhead; p.values == nil || p.bytes > poolBytes {
		p.values, p.bytes = map[K]V{}, size+poolOverhead
	}
	p.values[key] = value()
	return p.values[key]
}

var (
	stringPool     pool[string, string]
	labelPool      pool[label, *label]
	factsPool      pool[string, *facts.Facts]
	kubeconfigPool pool[state.APIServer, string]
)

// shared returns a copy of s that other objects use too.
func shared[S ~string](s S) S {
	return S(stringPool.share(string(s), len(s), func() string { return string(s) }))
}

// sharedFacts returns facts that equal f, and must not be changed.
func sharedFacts(f facts.Facts) *facts.Facts {
	document := f.Encode()
	return factsPool.share(document, 2*len(document), func() *facts.Facts { return &f })
}

// sharedKubeconfig spares each plan of each Site the YAML encoder, which costs more than all the rest.
func sharedKubeconfig(server state.APIServer) string {
	const usualSize = 512
	return kubeconfigPool.share(server, usualSize+2*len(server.URL), func() string { return kubeconfig(server) })
}

// Labels take eight bytes each, where a map would take seventy.
type Labels []*label

type label struct{ key, value string }

// labelsFrom keeps nil apart from empty.
func labelsFrom(set labels.Set) Labels {
	if set == nil {
		return nil
	}
	packed := make(Labels, 0, len(set))
	for key, value := range set {
		packed = append(packed, labelPool.share(label{key, value}, len(key)+len(value), func() *label { return &label{shared(key), value} }))
	}
	return packed
}

// Get returns a label's value, or "".
func (l Labels) Get(key string) string {
	for _, pair := range l {
		if pair.key == key {
			return pair.value
		}
	}
	return ""
}

// Set returns the labels as a new map.
func (l Labels) Set() labels.Set {
	set := make(labels.Set, len(l))
	for _, pair := range l {
		set[pair.key] = pair.value
	}
	return set
}
