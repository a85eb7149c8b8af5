// Package work runs a function for each name that needs it, with back-off on
// failure and a fair share of writes for each name.
package work

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
)

const (
	firstRetry = 50 * time.Millisecond
	// lastRetry caps the back-off. Retries never end.
	lastRetry = 30 * time.Second
	// timeout frees a worker from a request whose reply was lost.
	timeout = 15 * time.Second

	// A name may write burst times at once, and then once in each interval.
	burst    = 10
	interval = time.Second
)

// Queue holds names that need work. No two workers ever have the same name.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	order *order
	kind  string
	log   *slog.Logger

	// limiters holds a *rate.Limiter for each name that wrote recently.
	limiters *cache.Expiring
}

// NewQueue returns a queue of the names of one kind of thing. Run must follow.
func NewQueue(kind string, log *slog.Logger) *Queue {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry)
	order := &order{hasFailed: func(name string) bool { return backoff.NumRequeues(name) > 0 }, marked: sets.New[string]()}
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[string]{
		DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{
			Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Queue: order}),
		}),
	})
	return &Queue{TypedRateLimitingInterface: queue, order: order, kind: kind, log: log, limiters: cache.NewExpiring()}
}

// AddRetry adds a name that waits behind all others, as one does whose handler has failed.
func (q *Queue) AddRetry(name string) {
	q.order.markRetry(name)
	q.Add(name)
}

// Backlog returns the number of names that wait for a worker, retries aside.
func (q *Queue) Backlog() int { return q.order.freshLen() }

// Run works on names until ctx ends, and returns once every worker has stopped.
func (q *Queue) Run(ctx context.Context, workers int, handle func(ctx context.Context, name string) error) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				name, stopped := q.Get()
				if stopped || ctx.Err() != nil {
					return
				}
				q.attempt(ctx, name, handle)
			}
		})
	}
	<-ctx.Done()
	q.ShutDown()
	running.Wait()
}

func (q *Queue) attempt(ctx context.Context, name string, handle func(context.Context, string) error) {
	defer q.Done(name)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := handle(limited, name)
	if err == nil || ctx.Err() != nil {
		q.Forget(name)
		return
	}
	level := slog.LevelWarn
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		level = slog.LevelDebug // a cache was behind, which is what preconditions are for
	}
	q.log.Log(ctx, level, "Will try again", q.kind, name, "failures", q.NumRequeues(name)+1, "error", err)
	q.AddRateLimited(name)
}

// MayWrite takes one token from the name's rate limiter. If there is none, it
// reports false and requeues the name, so that no worker has to wait.
func (q *Queue) MayWrite(name string) bool {
	cached, _ := q.limiters.Get(name)
	limiter, found := cached.(*rate.Limiter)
	if !found {
		limiter = rate.NewLimiter(rate.Every(interval), burst)
	}
	q.limiters.Set(name, limiter, burst*interval) // by then it is as full as a new one
	if limiter.Allow() {
		return true
	}
	q.AddAfter(name, time.Duration((1-limiter.Tokens())*float64(interval)))
	return false
}
