// Package informer caches API objects in a reduced, typed form.
//
// It runs client-go's Reflector, like a shared informer, but transforms each
// object as its page arrives, so a whole list is never in memory: 5,000 Nodes
// are 55 MB as they come, and a tenth of that once transformed.
package informer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// pageSize keeps a decoded page of large Nodes to a few megabytes.
const pageSize = 200

// retry is capped well below client-go's 30 s, since nodes wait on these caches.
var retry = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 5 * time.Second}

// Client is the reading half of a typed or dynamic client.
type Client[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Source says which objects to watch.
type Source struct {
	// Name says what they are, in errors.
	Name string
	// Labels and Fields are selectors, and may be empty.
	Labels, Fields string
}

// Informer holds what is kept of each object. The values must not be changed.
type Informer[T any] struct {
	// OnChange, if set before Run, is called for each change, in order. A nil value is an absent object.
	OnChange func(old, current *T)
	// OnSynced, if set before Run, is called once, after OnChange has been called for the whole first list.
	OnSynced func()

	name      string
	lw        *cache.ListWatch
	transform func(runtime.Object) *T

	mu     sync.RWMutex
	items  map[cache.ObjectName]*T
	synced bool
	err    error
}

// New returns an Informer that keeps what transform returns, and drops an object for which that is nil.
func New[Object, List runtime.Object, T any](source Source, client Client[List], transform func(Object) *T) *Informer[T] {
	m := &Informer[T]{
		name:      source.Name,
		transform: func(object runtime.Object) *T { return transform(object.(Object)) },
		items:     map[cache.ObjectName]*T{},
	}
	m.lw = &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list, err := m.list(source, func(page metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, page) })
			m.note(err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = source.Labels, source.Fields
			w, err := client.Watch(ctx, options)
			m.note(err)
			return w, err
		},
	}
	return m
}

// list transforms page by page. It asks for no resource version, since at version 0
// an API server ignores the page size and may answer from the past.
func (m *Informer[T]) list(source Source, get func(metav1.ListOptions) (runtime.Object, error)) (runtime.Object, error) {
	all := &internalversion.List{}
	options := metav1.ListOptions{LabelSelector: source.Labels, FieldSelector: source.Fields, Limit: pageSize}
	for {
		page, err := get(options)
		if err != nil {
			return nil, err
		}
		listMeta, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		if err := meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
			all.Items = append(all.Items, m.entryOf(object))
			return nil
		}); err != nil {
			return nil, err
		}
		if options.Continue = listMeta.GetContinue(); options.Continue == "" {
			all.ResourceVersion = listMeta.GetResourceVersion()
			return all, nil
		}
	}
}

// Run keeps the cache current until ctx ends.
func (m *Informer[T]) Run(ctx context.Context) {
	options := cache.ReflectorOptions{Name: m.name, TypeDescription: m.name, Backoff: new(retry)}
	cache.NewReflectorWithOptions(m.lw, nil, store[T]{m}, options).RunWithContext(ctx)
}

// Load fills the cache once, for a caller that does not watch.
func (m *Informer[T]) Load(ctx context.Context) error {
	list, err := m.lw.ListWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", m.name, err)
	}
	m.replace(list.(*internalversion.List).Items)
	return nil
}

// Get returns the object of that name, or nil.
func (m *Informer[T]) Get(namespace, name string) *T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.items[cache.NewObjectName(namespace, name)]
}

// List returns every object, in no order.
func (m *Informer[T]) List() []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.items))
}

// Synced reports whether the first list is in. Until then, absent does not mean gone.
func (m *Informer[T]) Synced() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.synced
}

// Err says why the cache is not current, or returns nil.
func (m *Informer[T]) Err() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch {
	case m.err != nil:
		return fmt.Errorf("cannot read %s: %w", m.name, m.err)
	case !m.synced:
		return errors.New("still reading " + m.name)
	}
	return nil
}

func (m *Informer[T]) note(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = err
}
