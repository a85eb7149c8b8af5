package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
)

const (
	// A field that does not get stored is tried again after firstRetry, and then twice as late each time, up to lastRetry.
	firstRetry = time.Second
	lastRetry  = 30 * time.Second

	// Before one in jointRetry retries, all rejected fields are tried together, because a policy may accept them only so.
	jointRetry = 4

	// contestedAfter is how often a field is put back at once before that counts as a fight.
	contestedAfter = 3
	// fightMemory is how long a field must be left alone for its fight to be over.
	fightMemory = time.Minute
)

// setbacks is what a leader has learned from a node's failed writes. A healthy node has none.
type setbacks struct {
	fields []setback
	// batch, unless it is zero, limits the changes in one patch. A refusal does
	// not say which change caused it, so the batch is halved until only one is left.
	batch int
	// owned are labels of ours that the Node's ownership record may lack, because a write was stored only in part.
	owned []string
}

// setback is one field that admission refuses or alters, or that another writer keeps undoing.
type setback struct {
	field  field
	reason api.WarningReason
	// message is the one that is reported, and latest is that of the last attempt.
	message, latest string
	count           int
	retryAt         time.Time
}

// storedSetbacks reads the warnings of an earlier leader, so that a failover repeats
// no Event and changes no annotation, and so that the plugin plans as the coordinator does.
func storedSetbacks(node *Node, now time.Time) setbacks {
	var b setbacks
	for _, w := range storedWarnings(node) {
		s := setback{field: field(printable(w.Field)), reason: w.Reason, message: printable(w.Message), retryAt: now.Add(firstRetry)}
		if s.reason == api.WarningWriteContested {
			s.count = contestedAfter + 1
		}
		if s.field != "" && len(b.fields) < maxWarnings && b.of(s.field) == nil {
			b.fields = append(b.fields, s)
		}
	}
	return b
}

// storedWarnings returns none if the annotation is unreadable.
func storedWarnings(node *Node) (warnings []api.LabelWarning) {
	if node.Warnings != "" && json.Unmarshal([]byte(node.Warnings), &warnings) != nil {
		return nil
	}
	return warnings
}

// clone returns a copy to edit, because a plan must not change its input.
func (b *setbacks) clone() setbacks {
	if b == nil {
		return setbacks{}
	}
	return setbacks{slices.Clone(b.fields), b.batch, b.owned}
}

// orNil returns what is worth keeping until the next plan.
func (b *setbacks) orNil() *setbacks {
	if len(b.fields)+b.batch+len(b.owned) == 0 {
		return nil
	}
	return new(*b)
}

func (b *setbacks) of(f field) *setback {
	if i := slices.IndexFunc(b.fields, func(s setback) bool { return s.field == f }); i >= 0 {
		return &b.fields[i]
	}
	return nil
}

// isRejected reports whether the API server would not store the field when it was last tried.
func (b *setbacks) isRejected(f field) bool {
	s := b.of(f)
	return s != nil && s.reason != api.WarningWriteContested
}

// isWaiting reports whether the field is backing off.
func (b *setbacks) isWaiting(f field, now time.Time) bool {
	s := b.of(f)
	return s != nil && now.Before(s.retryAt)
}

// ensure returns the field's setback, and starts a new one unless it has this reason.
func (b *setbacks) ensure(f field, reason api.WarningReason) *setback {
	if s := b.of(f); s == nil {
		b.fields = append(b.fields, setback{field: f, reason: reason})
	} else if s.reason != reason {
		*s = setback{field: f, reason: reason}
	}
	return b.of(f)
}

// reject records that the API server did not store a field. It returns an Event if there is something new to say.
func (b *setbacks) reject(f field, reason api.WarningReason, message string, now time.Time) (events []Event) {
	s := b.ensure(f, reason)
	message = intern(printable(strings.Join(strings.Fields(message), " ")))
	// A refusal may hold a request id, so a new text replaces the reported one only once it has come twice.
	if s.message == "" || message == s.latest && message != s.message {
		s.message = message
		events = append(events, s.event())
	}
	s.latest = message
	s.count++

	// The fields share a count, so that a node that takes no write at all backs off as fast as one field would.
	failures := 0
	for _, other := range b.fields {
		if other.reason != api.WarningWriteContested {
			failures += other.count
		}
	}
	s.retryAt = now.Add(backoff(failures))
	return events
}

// noteUndone records the changes that the node's previous version already had: someone has undone those.
func (b *setbacks) noteUndone(changes []change, previous *Node, now time.Time) {
	for _, c := range changes {
		if previous == nil || !c.isStoredIn(previous) {
			continue
		}
		s := b.ensure(c.field, api.WarningWriteContested)
		s.message = fmt.Sprintf("something keeps undoing the coordinator's change to the %s: find it in the Node's managedFields or the audit log, and let only one of the two set it", c.field)
		if s.count, s.retryAt = s.count+1, now; s.count >= contestedAfter {
			s.retryAt = now.Add(backoff(s.count - contestedAfter + 1))
		}
	}
}

// backoff returns the wait after so many failures, of which there is at least one.
func backoff(failures int) time.Duration { return min(firstRetry<<min(failures-1, 10), lastRetry) }

func (s *setback) event() Event {
	return Event{Warning: true, Reason: string(s.reason), Message: s.message}
}

// warnings returns the entries for the annotation.
func (b *setbacks) warnings() []api.LabelWarning {
	var warnings []api.LabelWarning
	for _, s := range b.fields {
		// A warning about the annotation itself would keep it from ever being settled.
		if s.field != fieldWarnings && (s.reason != api.WarningWriteContested || s.count >= contestedAfter) {
			warnings = append(warnings, api.LabelWarning{Reason: s.reason, Message: s.message, Field: string(s.field)})
		}
	}
	return warnings
}

// attainable returns the placement that the node has for as long as one of its proxy's labels is rejected.
func (b *setbacks) attainable(node *Node, wanted placement) placement {
	if len(b.fields) == 0 {
		return wanted
	}
	place, rejected := wanted, false
	for _, c := range proxyChanges(node, wanted) {
		switch rejected = rejected || b.isRejected(c.field); {
		case rejected && c.field == fieldSite:
			place.site = node.Labels.Get(api.LabelSite)
		case rejected:
			place.managed = node.Managed()
		}
	}
	if place.runsProxy() != wanted.runsProxy() {
		place.reason = api.ReasonLabelsBlocked
	}
	return place
}

func (p placement) runsProxy() bool { return p.managed && p.site != "" }

// rejectedLabels returns the keys of the labels that must be expected to stay as they are stored.
func (b *setbacks) rejectedLabels() (keys []string) {
	for _, s := range b.fields {
		if key, isLabel := s.field.labelKey(); isLabel && b.isRejected(s.field) {
			keys = append(keys, key)
		}
	}
	return keys
}
