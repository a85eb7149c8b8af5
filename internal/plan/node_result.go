package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
)

// WriteResult is the API server's answer to a Write. An error that may pass by itself is no answer.
type WriteResult struct {
	Write Write
	// Refusal is the error, if the write was refused.
	Refusal string
	// Node is the stored result of a patch or a condition. If the patch changes no taint, its metadata is enough.
	Node *Node
	// Pod is the stored result of opening a readiness gate.
	Pod *Pod
}

// Record learns from the answer to a write that p planned for node. It returns the Events to send.
func (t *Timers) Record(node *Node, p *NodePlan, result WriteResult, now time.Time) (events []Event) {
	b, sent := t.setbacks.clone(), p.requests[result.Write]
	switch {
	case result.Refusal == "":
		events = b.recordStored(sent.changes, result, now)
		if sent.onlyReports() {
			t.countReport(now)
		}
	case len(sent.changes) == 1:
		f := sent.changes[0].field
		events = b.reject(f, api.WarningWriteRefused, fmt.Sprintf("cannot change the %s: %s", f, result.Refusal), now)
	case b.isRejected(sent.changes[0].field):
		b.of(sent.changes[0].field).count++ // a joint retry has failed, and the field is still due by itself
	default:
		b.batch = (len(sent.changes) + 1) / 2
	}
	if result.Write == WritePatch && result.Refusal == "" {
		b.batch *= 2
		// If the watch has outrun the reply, a plan has seen the new labels without knowing
		// that they are ours. It may then have found the ownership record in order, and dropped its setback.
		planned := p.Timers.setbacks.clone()
		if s := planned.of(fieldOwnership); s != nil && b.of(fieldOwnership) == nil {
			b.fields = append(b.fields, *s)
		}
		if sent.isRetry || len(b.fields) > 0 {
			b.owned = slices.DeleteFunc(ownedAfter(newDraft(node, planned.owned), sent.changes, result.Node), func(key string) bool {
				return slices.Contains(p.siteLabels, key)
			})
		}
	}
	t.setbacks = b.orNil()
	if p.Blocked == BlockedByPause {
		return nil
	}
	return events
}

// recordStored checks each change against the result, because a mutating webhook can undo one and report success.
func (b *setbacks) recordStored(changes []change, result WriteResult, now time.Time) (events []Event) {
	proxyAltered := false
	for _, c := range changes {
		if c.field == fieldGate && (result.Pod == nil || !result.Pod.Synced) || c.field != fieldGate && !c.isStoredIn(result.Node) {
			proxyAltered = proxyAltered || c.field.selectsProxy()
			events = append(events, b.reject(c.field, api.WarningWriteAltered, fmt.Sprintf(
				"the API server accepts the change to the %s, but does not store it: exempt it from the mutating webhook or policy that alters it", c.field), now)...)
			continue
		}
		if !c.field.selectsProxy() || !proxyAltered {
			events = append(events, c.events...)
		}
		if s := b.of(c.field); s != nil && s.reason == api.WarningWriteContested && s.count == contestedAfter {
			events = append(events, s.event())
		}
	}
	return events
}

// ownedAfter returns the labels of the stored node that were ours before a patch, or that it added.
func ownedAfter(before *draft, changes []change, stored *Node) (keys []string) {
	for key := range stored.Labels.Set() {
		added := slices.ContainsFunc(changes, func(c change) bool { return c.field == field(labelPrefix+key) && c.value != nil })
		if added || before.roles[key] != "" || before.synced[key] != "" {
			keys = append(keys, key)
		}
	}
	return keys
}
