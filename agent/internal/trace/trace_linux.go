package trace

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/netfilter"
)

const (
	// maxSamples is the number of attempts with a Service that has several endpoints, of which only some may fail.
	maxSamples = 8
	// maxGuesses bounds the endpoints that are considered when conntrack does not say which one was chosen.
	maxGuesses = 3
)

// Tracer explains flows through the caller's network namespace. The zero value is ready for use, and safe for
// concurrent use.
type Tracer struct {
	rules netfilter.Reader
	// bursts keeps one flow's burst out of the counters that are watched for another.
	bursts sync.Mutex
	// procSys replaces /proc/sys in tests, for the settings that all network namespaces share.
	procSys fs.FS
}

func found(cause api.Cause, format string, args ...any) Finding {
	return Finding{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// firstOf returns the first Finding that is not zero.
func firstOf(looks ...func() Finding) Finding {
	for _, look := range looks {
		if f := look(); f != (Finding{}) {
			return f
		}
	}
	return Finding{}
}

func (f Flow) samples() int {
	if len(f.Endpoints) > 1 {
		return maxSamples
	}
	return 1
}

// Explain repeats the flow, and says what stops it. It takes from one to a few seconds.
func (t *Tracer) Explain(ctx context.Context, f Flow) Finding {
	if f.Pod.IsValid() {
		if down := f.podLinkDown(ctx); down.Cause != "" {
			return down
		}
	} else if r := routeTo(f.To.Addr()); r.err != nil && len(f.Endpoints) > 0 {
		return Finding{Cause: api.CauseNoRoute, Detail: r.discard()}
	} else if r.err != nil {
		return unroutable(r)
	}
	attempts, err := f.repeat(ctx, f.samples(), answerTime)
	if err != nil {
		return Finding{Detail: "the kernel was not examined: " + err.Error()}
	}
	// The choice of an attempt must not depend on chance, or the Finding would.
	a := slices.MinFunc(attempts, func(a, b attempt) int {
		return cmp.Or(cmp.Compare(a.progress(), b.progress()), a.endpoint().Compare(b.endpoint()))
	})
	if !a.Source.IsValid() && f.Pod.IsValid() {
		return found(api.CauseNoRoute, "the pod has no route to %s", f.To.Addr())
	}

	endpoints := f.Endpoints[:min(len(f.Endpoints), maxGuesses)]
	if a.entry != nil {
		endpoints = []netip.AddrPort{a.endpoint()}
	} else if len(endpoints) == 0 {
		endpoints = []netip.AddrPort{f.To}
	}
	var first Finding
	for _, endpoint := range endpoints {
		x := &inquiry{Tracer: t, Flow: f, attempt: a, sysctls: sysctls{cmp.Or(t.procSys, os.DirFS(procSys))}}
		finding := x.explain(ctx, endpoint)
		if finding.Cause != "" {
			return finding
		}
		first = cmp.Or(first, finding)
	}
	return first
}

// progress is how far an attempt got.
type progress int

const (
	// notSent also covers a request that was answered with a TCP reset, which leaves no trace in conntrack.
	notSent progress = iota
	sent
	replied
	answered
)

func (a attempt) progress() progress {
	switch {
	case a.err == nil:
		return answered
	case a.entry == nil:
		return notSent
	case a.entry.Replied:
		return replied
	}
	return sent
}

func (a attempt) endpoint() netip.AddrPort {
	if a.entry == nil {
		return netip.AddrPort{}
	}
	return a.entry.Translated.Destination
}
