package coordinator

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/mooring-dev/mooring/api"
)

// A standby polls the Lease every retryPeriod, stretched by up to 2.2 for jitter. That puts
// a takeover within 3 s of a released Lease, and within 20 s of a dead leader.
const (
	leaseDuration = 14 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = time.Second
)

// elect waits for the Lease, and leads until ctx ends or the Lease is lost.
func (c *coordinator) elect(ctx context.Context) error {
	select {
	case <-c.resolver.warm: // a replica that cannot read the cluster must not take the Lease from one that can
	case <-ctx.Done():
		return nil
	}
	ctx, depose := context.WithCancel(ctx)
	defer depose()
	lock, err := c.newLock(depose)
	if err != nil {
		return err
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: api.LeaseName, Lock: lock, ReleaseOnCancel: true,
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(held context.Context) { elected <- held },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	// The Lease is released only after the workers have stopped.
	campaign, release := context.WithCancel(context.WithoutCancel(ctx))
	released := make(chan struct{})
	go func() {
		defer close(released)
		elector.Run(campaign)
	}()
	defer func() {
		release()
		<-released
	}()

	select {
	case <-ctx.Done():
		return ErrLeaseLost // Run ignores this if it was told to stop
	case held := <-elected:
		leading, stop := context.WithCancel(held)
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		c.Log.Info("Leading", "identity", lock.Identity())
		c.lead(leading)
		return ErrLeaseLost
	}
}

func (c *coordinator) newLock(depose func()) (resourcelock.Interface, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return &fencedLock{fence: c.fence, depose: depose, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.Namespace, Name: api.LeaseName},
		Client:     c.unfenced.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}}, nil
}

// fence blocks the writes of a leader whose Lease may have expired, such as after the
// process was suspended. client-go notices that only later, and a resourceVersion
// protects only the objects that the new leader has already changed.
type fence struct {
	// renewed is when the last successful renewal was sent, or nil if there never was one.
	renewed atomic.Pointer[time.Time]
}

func (f *fence) guard(next http.RoundTripper) http.RoundTripper { return guarded{next, f} }

// stuck returns an error for a leader that lost its Lease long ago and has not exited.
func (f *fence) stuck() error {
	if renewed := f.renewed.Load(); renewed != nil && time.Since(*renewed) > 2*leaseDuration {
		return ErrLeaseLost
	}
	return nil
}

type guarded struct {
	http.RoundTripper
	fence *fence
}

func (g guarded) RoundTrip(req *http.Request) (*http.Response, error) {
	if renewed := g.fence.renewed.Load(); req.Method != http.MethodGet && (renewed == nil || time.Since(*renewed) > renewDeadline) {
		if req.Body != nil {
			_ = req.Body.Close() // a RoundTripper always closes it
		}
		return nil, errors.New("not writing, since the Lease has not been renewed in time")
	}
	return g.RoundTripper.RoundTrip(req)
}

// fencedLock tells the fence of each renewal, and keeps a deleted Lease from making two leaders.
// client-go creates a missing Lease at once, and lets a leader go on until its deadline whoever holds the Lease.
type fencedLock struct {
	resourcelock.Interface
	fence *fence
	// depose stops the leader's work.
	depose func()

	// heldByOther says whether another replica held the Lease when it was last seen, and missed when it was first found gone.
	heldByOther bool
	missed      time.Time
}

func (l *fencedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	switch {
	case err == nil:
		l.heldByOther, l.missed = record.HolderIdentity != "" && record.HolderIdentity != l.Identity(), time.Time{}
		if l.heldByOther && l.fence.renewed.Load() != nil {
			l.depose()
			return nil, nil, ErrLeaseLost // given the record, client-go might release the other's Lease
		}
	case apierrors.IsNotFound(err) && l.heldByOther:
		if l.missed.IsZero() {
			l.missed = time.Now()
		}
		if time.Since(l.missed) < leaseDuration {
			return nil, nil, errors.New("the Lease was deleted: waiting for its holder to create it again, or to stop")
		}
	}
	return record, raw, err
}

func (l *fencedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *fencedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *fencedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord,
	write func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	sent := time.Now()
	err := write(ctx, record)
	if err == nil && record.HolderIdentity == l.Identity() {
		l.fence.renewed.Store(&sent)
		l.heldByOther = false
	}
	return err
}
