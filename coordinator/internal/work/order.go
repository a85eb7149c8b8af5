package work

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// order is the workqueue.Queue that decides which name is next. Its purpose is that names
// whose writes are slow to fail delay another name only until a worker is free.
type order struct {
	// hasFailed reports whether a name's last attempt failed.
	hasFailed func(name string) bool

	mu             sync.Mutex
	fresh, retries []string
	// marked are the names whose next Push is a retry.
	marked     sets.Set[string]
	takeNewest bool
}

func (o *order) markRetry(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.marked.Insert(name)
}

// Touch leaves a name that is added again in its place.
func (o *order) Touch(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.marked.Delete(name)
}

func (o *order) Push(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.marked.Has(name) || o.hasFailed(name) {
		o.retries = append(o.retries, name)
	} else {
		o.fresh = append(o.fresh, name)
	}
	o.marked.Delete(name)
}

// Pop takes retries last. It takes the oldest and the newest of the other names
// in turn, because a backlog may consist of names that are about to fail.
func (o *order) Pop() (name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.takeNewest = !o.takeNewest
	switch last := len(o.fresh) - 1; {
	case last < 0:
		name, o.retries = o.retries[0], o.retries[1:]
	case o.takeNewest:
		name, o.fresh = o.fresh[last], o.fresh[:last]
	default:
		name, o.fresh = o.fresh[0], o.fresh[1:]
	}
	return name
}

func (o *order) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.fresh) + len(o.retries)
}

func (o *order) freshLen() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.fresh)
}
