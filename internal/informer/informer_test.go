package informer_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// fixture is a real ConfigMap client that records its lists, and whose watch can be made to lag.
type fixture struct {
	typedcorev1.ConfigMapInterface
	t *testing.T
	// noStreaming refuses streamed lists, as older API servers do.
	noStreaming bool
	// lag holds back watch events while it is locked.
	lag sync.Mutex

	mu     sync.Mutex
	lists  []metav1.ListOptions
	events []string
}

func (f *fixture) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	f.mu.Lock()
	f.lists = append(f.lists, options)
	f.mu.Unlock()
	return f.ConfigMapInterface.List(ctx, options)
}

func (f *fixture) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if f.noStreaming && options.SendInitialEvents != nil {
		return nil, apierrors.NewBadRequest("no streamed lists")
	}
	w, err := f.ConfigMapInterface.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	return watch.Filter(w, func(e watch.Event) (watch.Event, bool) {
		f.lag.Lock()
		defer f.lag.Unlock()
		return e, true
	}), nil
}

func (f *fixture) set(name, value string) *corev1.ConfigMap {
	f.t.Helper()
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"test": "true"}}, Data: map[string]string{"v": value}}
	written, err := f.Update(f.t.Context(), cm, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		written, err = f.Create(f.t.Context(), cm, metav1.CreateOptions{})
	}
	expect.Must(f.t, err)
	return written
}

func (f *fixture) record(event string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event)
}

// informer records each change as OLD>NEW, and drops the objects whose value is "drop".
func (f *fixture) informer(perNode bool) *informer.Informer[corev1.ConfigMap] {
	source := informer.Source{Name: "ConfigMaps", Labels: "test=true", PerNode: perNode}
	m := informer.New(source, f, func(cm *corev1.ConfigMap) *corev1.ConfigMap {
		if cm.Data["v"] == "drop" {
			return nil
		}
		return cm
	})
	value := func(cm *corev1.ConfigMap) string {
		if cm == nil {
			return ""
		}
		return cm.Data["v"]
	}
	m.OnChange = func(old, current *corev1.ConfigMap) { f.record(value(old) + ">" + value(current)) }
	m.OnSynced = func() { f.record("synced") }
	return m
}

func (f *fixture) run(m *informer.Informer[corev1.ConfigMap]) {
	var running sync.WaitGroup
	running.Go(func() { m.Run(f.t.Context()) })
	f.t.Cleanup(running.Wait)
}

// wantEvents waits for that many further callbacks, and compares them.
func (f *fixture) wantEvents(want ...string) {
	f.t.Helper()
	var got []string
	expect.Eventually(f.t, fmt.Sprint("the callbacks ", want), func(context.Context) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.events) < len(want) {
			return fmt.Errorf("got %q", f.events)
		}
		got, f.events = f.events, nil
		return nil
	})
	if !slices.Equal(got, want) {
		f.t.Fatalf("got the callbacks %q, want %q", got, want)
	}
}

func TestInformer(t *testing.T) {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	newFixture := func(t *testing.T) (*fixture, string) {
		namespace, err := server.Client.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
		expect.Must(t, err)
		f := &fixture{ConfigMapInterface: server.Client.CoreV1().ConfigMaps(namespace.Name), t: t}
		_, err = f.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "not-selected"}}, metav1.CreateOptions{})
		expect.Must(t, err)
		return f, namespace.Name
	}

	for _, noStreaming := range []bool{false, true} {
		t.Run(fmt.Sprint("reports changes in order, noStreaming=", noStreaming), func(t *testing.T) {
			f, namespace := newFixture(t)
			f.noStreaming = noStreaming
			f.set("a", "1")
			f.set("b", "drop")
			m := f.informer(false)
			if m.Synced() || m.Err() == nil {
				t.Error("it claims to be current before it has run")
			}
			f.run(m)
			f.wantEvents(">1", "synced")
			f.set("a", "2")
			f.set("b", "3")
			f.set("a", "drop")
			expect.Must(t, f.Delete(t.Context(), "b", metav1.DeleteOptions{}))
			f.set("c", "4")
			f.wantEvents("1>2", ">3", "2>", "3>", ">4")
			if !m.Synced() || m.Err() != nil || len(m.List()) != 1 || m.Get(namespace, "c") == nil {
				t.Errorf("it holds %v, with the error %v", m.List(), m.Err())
			}
		})
	}

	t.Run("Wrote never moves the cache backwards", func(t *testing.T) {
		f, _ := newFixture(t)
		f.set("a", "1")
		m := f.informer(true)
		f.run(m)
		f.wantEvents(">1", "synced")

		f.lag.Lock()
		older := f.set("a", "2")
		newer := f.set("a", "3")
		informer.Wrote(m, newer)
		f.lag.Unlock()
		f.wantEvents("1>3", "3>3") // the watch's event for 2 is ignored

		informer.Wrote(m, older)
		expect.Must(t, f.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		f.wantEvents("3>")
		informer.Wrote(m, newer)
		f.set("a", "4")
		f.wantEvents(">4")

		f.lag.Lock()
		expect.Must(t, f.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		informer.Wrote(m, f.set("a", "5")) // another object of the same name
		f.lag.Unlock()
		f.wantEvents("4>", ">5")
	})

	t.Run("only a per-node informer lists from the watch cache", func(t *testing.T) {
		for perNode, want := range map[bool]string{true: "0", false: ""} {
			f, _ := newFixture(t)
			f.noStreaming = true
			f.run(f.informer(perNode))
			f.wantEvents("synced")
			if got := f.lists[0].ResourceVersion; got != want {
				t.Errorf("with PerNode=%t it listed at resourceVersion %q, want %q", perNode, got, want)
			}
		}
	})

	t.Run("Load reads every page, and names what it cannot read", func(t *testing.T) {
		f, _ := newFixture(t)
		const count = 201
		for i := range count {
			f.set(strconv.Itoa(i), "1")
		}
		m := f.informer(false)
		expect.Must(t, m.Load(t.Context()))
		if len(m.List()) != count || len(f.lists) != 2 {
			t.Errorf("got %d objects in %d pages", len(m.List()), len(f.lists))
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := m.Load(ctx); err == nil || !strings.Contains(err.Error(), "cannot read ConfigMaps") || m.Err() == nil || len(m.List()) != count {
			t.Errorf("a failed list gave %v, and left %d objects", err, len(m.List()))
		}
	})
}
