package agent

import (
	"reflect"
	"sync"

	"github.com/mooring-dev/mooring/internal/wake"
)

// latest hands a source's newest result to the other loops, which never wait for it.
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

// set raises the signals if the value is news.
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
