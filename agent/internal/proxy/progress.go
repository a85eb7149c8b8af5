package proxy

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/mooring-dev/mooring/api/facts"
)

// progress compares one kube-proxy's samples, to tell a proxy that is stuck from one that is idle. It does no I/O.
type progress struct {
	last sample
	// host is the API server that it last asked.
	host string
	// refusal is how its requests have ended since failingSince, when the last one to succeed was behind it.
	refusal                string
	failingSince, failedAt time.Time
	// partlyForbidden is set if it works in spite of a resource that it may not read.
	partlyForbidden bool
	backlogs        map[facts.Family]backlog
	// advanced is set once it has been seen to sync, or to get an answer.
	advanced bool
	// answeredAt is when it last answered the agent.
	answeredAt time.Time

	dial addressWatch
	// resumed is the problem that it had before the agent restarted, which stands until resumedUntil.
	resumed      problem
	resumedUntil time.Time
}

// backlog is a change that waits for a sync.
type backlog struct {
	since  time.Time
	failed bool
}

func (p *progress) watched() bool { return !p.answeredAt.IsZero() }

// troubled leaves out a backlog without failures, which a busy proxy often has.
func (p *progress) troubled() bool {
	for _, b := range p.backlogs {
		if b.failed {
			return true
		}
	}
	return p.refusal != ""
}

// observe takes in a sample, and ignores one that it has seen.
func (p *progress) observe(s sample) {
	if s.at.Equal(p.last.at) {
		return
	}
	first := p.last.at.IsZero()
	backlogs := map[facts.Family]backlog{}
	for family, now := range s.syncs {
		before, b := p.last.syncs[family], p.backlogs[family]
		if !first && !now.last.Equal(before.last) {
			b, before.failures, p.advanced = backlog{}, now.failures, true
		}
		if now.waiting {
			backlogs[family] = backlog{cmp.Or(b.since, s.at), b.failed || now.failures > before.failures}
		}
	}

	// A watch lasts for minutes, so an idle proxy makes no requests. One that has lost its watches keeps trying.
	var answered bool
	var failure reply
	synced := !s.lastSync("").IsZero()
	for r, count := range s.reads {
		if count <= p.last.reads[r] {
			continue
		}
		p.host = r.host
		switch status, _ := strconv.Atoi(r.code); {
		case status == http.StatusOK:
			answered = true
		case status == http.StatusForbidden && synced && (p.partlyForbidden || p.last.lastSync("").IsZero()):
			p.partlyForbidden = true
		case status != http.StatusNotFound && status != http.StatusGone && r.code > failure.code:
			failure = r
		}
	}
	switch {
	case answered && synced:
		p.refusal, p.failingSince, p.advanced = "", time.Time{}, p.advanced || !first
	case failure.code != "":
		p.host, p.refusal, p.failingSince, p.failedAt = failure.host, failure.code, cmp.Or(p.failingSince, s.at), s.at
	case answered:
		p.refusal, p.failingSince = "", time.Time{}
	}
	p.last, p.backlogs = s, backlogs
}

// hasEverFailed reports whether the last sample leaves room for a stall that began before it.
func (p *progress) hasEverFailed() bool {
	for r := range p.last.reads {
		if r.code != strconv.Itoa(http.StatusOK) {
			return true
		}
	}
	return len(p.backlogs) > 0 || len(p.last.reads) == 0
}

// stuckSync says why changes do not reach the kernel in one of the families, or returns "".
func (p *progress) stuckSync(mode facts.Mode, families []facts.Family, periods Periods) string {
	for _, family := range slices.Concat(families, []facts.Family{""}) {
		b, waiting := p.backlogs[family]
		rules := "rules"
		if family != "" {
			rules = string(family) + " rules"
		}
		switch waited := p.last.at.Sub(b.since); {
		case !waiting:
		case b.failed && waited >= periods.Failing && mode == facts.ModeNFTables:
			return "nft fails to write its " + rules
		case b.failed && waited >= periods.Failing:
			return "iptables-restore fails to write its " + rules
		case waited >= periods.Waiting:
			return "a change to its " + rules + " is queued, and no sync ends"
		}
	}
	return ""
}
