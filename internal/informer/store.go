package informer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// entry carries a transformed value through client-go, which wants an object with a name.
type entry[T any] struct {
	name  cache.ObjectName
	value *T
}

func (e *entry[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e *entry[T]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.name.Namespace, Name: e.name.Name}
}

// DeepCopyObject shares the value, which never changes.
func (e *entry[T]) DeepCopyObject() runtime.Object { return new(*e) }

func (m *Informer[T]) entryOf(object runtime.Object) *entry[T] {
	if transformed, ok := object.(*entry[T]); ok {
		return transformed
	}
	if m.OnRead != nil {
		m.OnRead(object)
	}
	return &entry[T]{cache.MetaObjectToName(object.(metav1.Object)), m.transform(object)}
}

// put stores a value, or deletes it if it is nil. The caller holds m.updating.
func (m *Informer[T]) put(name cache.ObjectName, value *T) {
	old := m.Get(name.Namespace, name.Name)
	if isOlder(value, old) {
		return // the watch has not yet caught up with Wrote, or the other way round
	}
	m.mu.Lock()
	if value == nil {
		delete(m.items, name)
	} else {
		m.items[name] = value
	}
	m.mu.Unlock()
	if old != value && m.OnChange != nil {
		m.OnChange(old, value)
	}
}

// isOlder compares resourceVersions. It is false for values that are not API objects.
func isOlder[T any](value, cached *T) bool {
	object, ok := any(value).(metav1.Object)
	if !ok || value == nil || cached == nil {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), any(cached).(metav1.Object).GetResourceVersion())
	return err == nil && order < 0
}

// replace swaps the whole content at once, so that no reader sees half a list. It does not compare
// resourceVersions, because they go backwards when etcd is restored from a backup.
func (m *Informer[T]) replace(objects []runtime.Object) {
	m.updating.Lock()
	defer m.updating.Unlock()
	items := make(map[cache.ObjectName]*T, len(objects))
	for _, object := range objects {
		if e := m.entryOf(object); e.value != nil {
			items[e.name] = e.value
		}
	}
	m.mu.Lock()
	old := m.items
	m.items = items
	m.mu.Unlock()

	if m.OnChange != nil {
		for name, value := range items {
			m.OnChange(old[name], value)
			delete(old, name)
		}
		for _, gone := range old {
			m.OnChange(gone, nil)
		}
	}

	m.mu.Lock()
	first := !m.synced
	m.synced = true
	m.mu.Unlock()
	if first && m.OnSynced != nil {
		m.OnSynced()
	}
}

// store is the cache.ReflectorStore of an Informer.
type store[T any] struct{ m *Informer[T] }

var _ cache.TransformingStore = store[struct{}]{}

func (s store[T]) Add(object any) error { return s.Update(object) }

func (s store[T]) Update(object any) error {
	e := s.m.entryOf(object.(runtime.Object))
	s.m.updating.Lock()
	defer s.m.updating.Unlock()
	s.m.put(e.name, e.value)
	return nil
}

func (s store[T]) Delete(object any) error {
	s.m.updating.Lock()
	defer s.m.updating.Unlock()
	s.m.put(cache.MetaObjectToName(object.(metav1.Object)), nil)
	return nil
}

func (s store[T]) Replace(items []any, _ string) error {
	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		objects[i] = item.(runtime.Object)
	}
	s.m.replace(objects)
	return nil
}

func (s store[T]) Resync() error { return nil }

// Transformer makes the Reflector transform a streamed list as it arrives.
func (s store[T]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.m.entryOf(object.(runtime.Object)), nil }
}
