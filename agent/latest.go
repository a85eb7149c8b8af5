package agent

import (
	"reflect"
	"sync"

	"github.com/mooring-dev/mooring/internal/wake"
)

// latest holds a source's most recent result, so that other loops can read it without waiting for the source.
type latest[T any] struct {
	mu    sync.Mutex
	value T
	known bool
}

func (l *latest[T]) get() (value T, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value, l.known
}

func (l *latest[T]) equals(value T) bool {
	held, known := l.get()
	return known && reflect.DeepEqual(held, value)
}

// set stores the value, and wakes the readers if it has changed.
func (l *latest[T]) set(value T, readers ...wake.Signal) {
	if l.equals(value) {
		return
	}
	l.mu.Lock()
	l.value, l.known = value, true
	l.mu.Unlock()
	for _, reader := range readers {
		reader.Raise()
	}
}
