package coordinator_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/coordinator/internal/faultproxy"
	"github.com/mooring-dev/mooring/test/expect"
)

var (
	firstSeed = flag.Uint64("seed", 1, "first seed of the random faults")
	soak      = flag.Uint64("soak", 0, "try so many further seeds, and the slow faults")
)

type (
	request = faultproxy.Request
	fault   = faultproxy.Fault
)

// disturbance is a kind of trouble for the story to be told through.
type disturbance struct {
	name string
	// decide is called for one request at a time. crash kills the coordinator, and a new one starts.
	decide func(req request, random *rand.Rand, crash func()) fault
	midway func(*story)
}

func disturbances() []disturbance {
	writes := 0
	all := []disturbance{
		{name: "a crash before and after each write", decide: func(req request, _ *rand.Rand, crash func()) fault {
			if !req.IsWrite() {
				return fault{}
			}
			crash()
			if writes++; writes%2 == 1 {
				return fault{Status: http.StatusServiceUnavailable}
			}
			return fault{LoseReply: true}
		}},
		{name: "the API server restarts", midway: func(s *story) { expect.Must(s.t, s.Restart(s.t.Context())) }},
		{name: "a third of the requests fail", decide: func(_ request, random *rand.Rand, _ func()) fault {
			faults := [12]fault{{Status: http.StatusTooManyRequests}, {Status: http.StatusInternalServerError}, {Status: http.StatusInternalServerError}, {LoseReply: true}}
			return faults[random.IntN(len(faults))]
		}},
		{name: "watches lag and expire", decide: func(req request, random *rand.Rand, _ func()) fault {
			switch {
			case !req.IsWatch():
				return fault{}
			case random.IntN(3) == 0:
				return fault{Status: http.StatusGone}
			}
			return fault{Lag: time.Duration(random.IntN(300)) * time.Millisecond, Cut: time.Duration(2000+random.IntN(2000)) * time.Millisecond}
		}},
	}
	if *soak == 0 {
		return all
	}
	for _, resource := range []string{"nodes", "sites", "daemonsets", "configmaps", "pods"} {
		all = append(all, disturbance{name: "only " + resource + " lag", decide: func(req request, random *rand.Rand, _ func()) fault {
			if req.IsWatch() && req.Resource == resource {
				return fault{Lag: time.Duration(500+random.IntN(1500)) * time.Millisecond}
			}
			return fault{}
		}})
	}
	return all
}

func TestFaultsBreakNoPromiseAndChangeNoEnding(t *testing.T) {
	var want string
	if !t.Run("undisturbed", func(t *testing.T) { want = tellThrough(t, disturbance{}, 0, "") }) || want == "" {
		return
	}
	if *soak > 0 {
		t.Run("the token is rotated", rotateToken)
	}
	for seed := *firstSeed; seed <= *firstSeed+*soak; seed++ {
		for _, d := range disturbances() {
			t.Run(fmt.Sprintf("%s/seed %d", d.name, seed), func(t *testing.T) { tellThrough(t, d, seed, want) })
		}
	}
}

// tellThrough waits for the ending that is wanted, if one is, and for the writes to stop.
func tellThrough(t *testing.T, d disturbance, seed uint64, want string) (ending string) {
	s := newStory(newCluster(t))
	var (
		mu      sync.Mutex
		random  = rand.New(rand.NewPCG(seed, 0))
		calm    = d.decide == nil
		dead    bool
		kill    context.CancelFunc
		checked atomic.Int32
	)
	kubeconfig := s.kubeconfig(func(req request) (f fault) {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return fault{Status: http.StatusServiceUnavailable}
		} else if !calm {
			f = d.decide(req, random, func() {
				dead = true
				kill()
			})
		}
		if req.IsWrite() {
			f.Then = func(int) {
				s.checkPromises()
				checked.Add(1)
			}
		}
		return f
	})
	var lives atomic.Int32
	s.background(func(ctx context.Context) {
		for ctx.Err() == nil {
			life, cancel := context.WithCancel(ctx)
			mu.Lock()
			dead, kill = false, cancel
			mu.Unlock()
			lives.Add(1)
			err := coordinator.Run(life, coordinator.Options{Kubeconfig: kubeconfig, Log: slog.New(slog.DiscardHandler)})
			if cancel(); err != nil && !errors.Is(err, coordinator.ErrLeaseLost) {
				t.Error(err)
				return
			}
			_ = s.expireLease(ctx) // or else it runs out
		}
	})

	s.tell(func() {
		if d.midway != nil {
			d.midway(s)
		}
	})
	mu.Lock()
	calm = true
	mu.Unlock()
	if want == "" {
		s.settle()
	}
	expect.Eventually(t, "the ending of the undisturbed run", func(context.Context) error {
		if ending = s.ending(); want != "" && ending != want {
			return errors.New(cmp.Diff(want, ending))
		}
		return nil
	})
	s.settle()
	if t.Logf("%d writes checked, over %d lives", checked.Load(), lives.Load()); checked.Load() == 0 {
		t.Error("no write went through the proxy")
	}
	return ending
}

// hold returns faults that keep the first matching write from the API server until release, which returns its status.
func hold(t *testing.T, matches func(request) bool, others func(request) fault) (faults func(request) fault, held <-chan struct{}, release func() int) {
	caught, released, status := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	var taken atomic.Bool
	faults = func(req request) fault {
		if !req.IsWrite() || !matches(req) || taken.Swap(true) {
			return others(req)
		}
		close(caught)
		select {
		case <-released:
		case <-t.Context().Done():
		}
		return fault{Then: func(code int) { status <- code }}
	}
	return faults, caught, func() int {
		close(released)
		return <-status
	}
}

func pass(request) fault { return fault{} }

func toNode(name string) func(request) bool {
	return func(req request) bool { return strings.HasSuffix(req.URL.Path, "/nodes/"+name) }
}

func TestALeaderThatWasPausedUndoesNothingAndExits(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{name: old, selector: {}}]")
	var frozen atomic.Bool
	faults, held, resume := hold(t, toNode("n"), func(req request) fault {
		if frozen.Load() && req.Resource == "leases" {
			return fault{Status: http.StatusServiceUnavailable}
		}
		return fault{}
	})
	old := c.start(coordinator.Options{Kubeconfig: c.kubeconfig(faults)})
	c.addNodeWith("n", "", "")
	<-held
	frozen.Store(true)

	c.configure("roles: [{name: new, selector: {}}]")
	expect.Must(t, c.expireLease(t.Context()))
	c.lead()
	c.awaitLabels("n", "role/new")
	if status := resume(); status != http.StatusConflict {
		t.Errorf("the old leader's write got the status %d", status)
	}
	if <-old.done; !errors.Is(old.err, coordinator.ErrLeaseLost) {
		t.Errorf("the old leader ended with %v", old.err)
	}
	c.awaitLabels("n", "role/new")
}

func TestAWriteNeverLandsOnAnotherObjectOfTheSameName(t *testing.T) {
	for _, recreate := range []bool{false, true} {
		t.Run(fmt.Sprint("Node, created again: ", recreate), func(t *testing.T) {
			c := newCluster(t)
			c.configure("{roles: [{fromLabel: pool}], roleMode: add}")
			faults, held, resume := hold(t, toNode("n"), pass)
			c.start(coordinator.Options{Kubeconfig: c.kubeconfig(faults)})
			c.addNodeWith("n", "pool=old", "")
			<-held
			expect.Must(t, c.Client.CoreV1().Nodes().Delete(t.Context(), "n", metav1.DeleteOptions{}))
			if recreate {
				c.addNodeWith("n", "pool=new", "")
			}
			if status := resume(); status == http.StatusOK || status == http.StatusCreated {
				t.Errorf("the write got the status %d", status)
			}
			if recreate {
				c.awaitLabels("n", "pool=new,role/new")
			} else if _, err := c.Client.CoreV1().Nodes().Get(t.Context(), "n", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				t.Errorf("the deleted Node is back; error %v", err)
			}
		})
	}

	t.Run("Site", func(t *testing.T) {
		c := newCluster(t)
		site := c.site("a")
		c.addNode("n", "where=a")
		faults, held, resume := hold(t, func(req request) bool { return strings.HasSuffix(req.URL.Path, "/sites/a/status") }, pass)
		c.start(coordinator.Options{Kubeconfig: c.kubeconfig(faults)})
		<-held
		c.awaitProxy("n", "a", api.ReasonManaged, true)
		site.Patch("metadata: {finalizers: null}")
		site.Delete()
		site = c.site("a")
		if status := resume(); status != http.StatusConflict {
			t.Errorf("the write got the status %d", status)
		}
		stored := site.Await("its node", func(s v1alpha1.SiteStatus) bool { return s.Managed == 1 })
		c.awaitProxy("n", "a", api.ReasonManaged, true)
		if len(stored.Finalizers) != 1 {
			t.Errorf("the new Site has the finalizers %v", stored.Finalizers)
		}
	})
}

func TestReadinessWaitsForTheCRDAndTheAPIServer(t *testing.T) {
	c := newCluster(t)
	const crd = "manifests/chart/crds/mooring.dev_sites.yaml"
	manifest, err := os.ReadFile(c.Checkout(crd))
	expect.Must(t, err)
	expect.Must(t, c.Delete(t.Context(), string(manifest)))
	expect.Eventually(t, "the CRD to go", func(ctx context.Context) error {
		if _, err := c.Dynamic.Resource(v1alpha1.SiteResource).List(ctx, metav1.ListOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("listing Sites gives the error %w", err)
		}
		return nil
	})
	// With the Sites unread, this node must not be taken for one that has left its Site.
	c.addNode("n", "where=a,mooring.dev/site=a,mooring.dev/outside=a,mooring.dev/kube-proxy=managed")
	var cut atomic.Bool
	start := c.Mark()
	r := c.start(coordinator.Options{Kubeconfig: c.kubeconfig(func(request) fault {
		if cut.Load() {
			return fault{Status: http.StatusBadGateway}
		}
		return fault{Cut: 2 * time.Second}
	})})
	r.await("/readyz", http.StatusServiceUnavailable, "is the CRD installed?")
	r.await("/healthz", http.StatusOK, "ok")
	expect.Consistently(t, "no writes without the CRD", lull, c.noWritesSince(start))

	expect.Must(t, c.ApplyFile(t.Context(), crd))
	c.site("a")
	r.await("/readyz", http.StatusOK, "ok")
	c.awaitProxy("n", "a", api.ReasonManaged, true)

	cut.Store(true)
	r.await("/readyz", http.StatusServiceUnavailable, "cannot read")
	r.await("/healthz", http.StatusOK, "ok")
}

// client-go reads the token's file once a minute, so this runs only in a soak.
func rotateToken(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	file := filepath.Join(t.TempDir(), "token")
	issue := func() string {
		config, err := c.ServiceAccountConfig(t.Context(), namespace, api.CoordinatorName)
		expect.Must(t, err)
		expect.Must(t, os.WriteFile(file, []byte(config.BearerToken), 0o600))
		return "Bearer " + config.BearerToken
	}
	first := issue()
	var rotated atomic.Bool
	path := c.kubeconfig(func(req request) fault {
		if req.Header.Get("Authorization") != first {
			rotated.Store(true)
		} else if rotated.Load() {
			return fault{Status: http.StatusUnauthorized}
		}
		return fault{}
	})
	kubeconfig, err := clientcmd.LoadFromFile(path)
	expect.Must(t, err)
	for _, user := range kubeconfig.AuthInfos {
		user.Token, user.TokenFile = "", file
	}
	expect.Must(t, clientcmd.WriteToFile(*kubeconfig, path))
	c.start(coordinator.Options{Kubeconfig: path}).awaitMetric("mooring_leader 1")

	issue()
	expect.Eventually(t, "the new token to be used", func(context.Context) error {
		if !rotated.Load() {
			return errors.New("only the old one is")
		}
		return nil
	})
	c.addNodeWith("n", "pool=a", "")
	c.awaitNode("n", "its role", func(n *corev1.Node) bool { return metav1.HasLabel(n.ObjectMeta, api.RolePrefix+"a") })
}
