package coordinator

import (
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// reportAfter is how long errors that may pass, such as timeouts, must last before the Site reports them.
	reportAfter = 10 * time.Second
	// contestedAfter is how often the same write must be undone before the Site reports that.
	contestedAfter = 8
)

// siteRetries backs off each of a Site's writes by itself. The work queue's back-off
// is not enough, because every change to one of the Site's nodes queues the Site at once.
type siteRetries struct {
	// requeue plans a Site again after a delay.
	requeue func(site string, delay time.Duration)
	// setError tells the plan why a write fails, or with "" that it no longer does.
	setError func(write plan.SiteWrite, message string) bool

	// attempts maps a plan.SiteWrite to its *attempts. Only the worker that has the Site uses an entry.
	attempts sync.Map
}

// attempts are the recent tries of one and the same write.
type attempts struct {
	content        string
	count          int
	first, retryAt time.Time
	err            error
}

// attempt calls write, unless the same content was tried too recently. The write reports whether there was
// anything to send. A success counts as a try too: if it has to be repeated, someone has undone it.
func (r *siteRetries) attempt(key plan.SiteWrite, content string, write func() (sent bool, err error)) error {
	now := time.Now()
	a := &attempts{content: content, first: now}
	if stored, found := r.attempts.Load(key); found {
		if earlier := stored.(*attempts); earlier.content == content && now.Before(earlier.retryAt.Add(2*maxBackoff)) {
			a = earlier
		} else {
			r.attempts.Delete(key)
			r.setError(key, "")
		}
	}
	if now.Before(a.retryAt) {
		r.requeue(key.Site, a.retryAt.Sub(now))
		return a.err
	}

	sent, err := write()
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return err // a cache was behind
	case err == nil && !sent && a.err == nil && a.count >= contestedAfter:
		r.requeue(key.Site, maxBackoff) // to clear the report once the fight is over
		return nil
	case err == nil && !sent:
		a.err = nil
		r.setError(key, "")
		return nil
	case err == nil && a.err != nil:
		a.count = 0
		r.setError(key, "")
	case err == nil && a.count+1 >= contestedAfter:
		r.setError(key, "something undoes each of the coordinator's writes: find that controller or webhook, and exempt this object")
	case isRefusal(err) || err != nil && a.err != nil && time.Since(a.first) > reportAfter:
		r.setError(key, err.Error())
	}
	backoff := min(firstBackoff<<min(a.count, 10), maxBackoff)
	a.count, a.err, a.retryAt = a.count+1, err, time.Now().Add(backoff)
	r.attempts.Store(key, a)
	r.requeue(key.Site, backoff)
	return err
}

// forget drops the records of a Site that is gone.
func (r *siteRetries) forget(site string) {
	for object := plan.ObjectDaemonSet; object <= plan.ObjectStatus; object++ {
		r.attempts.Delete(plan.SiteWrite{Site: site, Object: object})
	}
}

// isRefusal reports whether the API server or an admission policy has rejected a request on its content.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}
