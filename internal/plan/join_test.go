package plan_test

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

// These are the decisions that depend on time or on rare orders. The others are tested with real tokens, in package access.
func TestPlanJoin(t *testing.T) {
	w := newWorld(t)
	w.site("a", byRange)
	w.site("going", byRange).DeletionTimestamp = new(metav1.NewTime(w.now))
	snapshot, ago := plan.Resolve(w.Cluster), func(d time.Duration) time.Time { return w.now.Add(-d) }
	own := plan.Join{Node: "n", Site: "a", Key: "key", Time: w.now, SpentToken: "token"}
	type outcome struct {
		verdict  plan.Verdict
		reason   api.CertificateReason
		records  bool
		endToken string
	}
	for name, test := range map[string]struct {
		edit func(*plan.JoinInput)
		want outcome
	}{
		"the record comes first":   {func(*plan.JoinInput) {}, outcome{records: true}},
		"the approval follows it":  {func(in *plan.JoinInput) { in.OfName, in.OfToken = &own, &own }, outcome{verdict: plan.VerdictApprove, reason: api.JoinApproved}},
		"a Node has come since":    {func(in *plan.JoinInput) { in.OfName, in.OfToken, in.NodeExists = &own, &own, true }, outcome{verdict: plan.VerdictWarn, reason: api.NodeExists}},
		"a Site is being deleted":  {func(in *plan.JoinInput) { in.Request.Terms.Site = "going" }, outcome{verdict: plan.VerdictDeny, reason: api.UnknownSite}},
		"a request has lain there": {func(in *plan.JoinInput) { in.Request.Created = ago(16 * time.Minute) }, outcome{verdict: plan.VerdictWarn, reason: api.RequestTooOld}},
		"a reserved name":          {func(in *plan.JoinInput) { in.OfName = &plan.Join{Node: "n", Time: ago(9 * time.Minute)} }, outcome{verdict: plan.VerdictDeny, reason: api.NameJustGiven}},
		"a reservation has ended": {func(in *plan.JoinInput) {
			in.OfName = &plan.Join{Node: "n", Time: ago(11 * time.Minute), SpentToken: "earlier"}
		}, outcome{records: true, endToken: "earlier"}},
		"a copy of a request, with another Site's token": {func(in *plan.JoinInput) {
			in.OfName = &plan.Join{Node: "n", Site: "b", Key: "key", Time: w.now}
		}, outcome{verdict: plan.VerdictDeny, reason: api.NameJustGiven}},
		"the cluster has approved": {func(in *plan.JoinInput) {
			in.Request.Approved, in.Request.ApprovedAs = w.now, "AutoApproved"
		}, outcome{verdict: plan.VerdictWarn, reason: api.ApprovedByCluster, records: true}},
		"an approval is older than the record": {func(in *plan.JoinInput) {
			in.Request.Approved, in.OfName = ago(time.Minute), &plan.Join{Node: "n", Key: "later", Time: w.now}
		}, outcome{}},
	} {
		in := plan.JoinInput{Now: w.now, Request: &plan.Request{
			Node: "n", Key: "key", Token: "token", Terms: api.TokenTerms{Site: "a", OneMachine: true}, Created: w.now,
		}}
		test.edit(&in)
		p := snapshot.PlanJoin(in)
		if got := (outcome{p.Verdict, p.Reason, p.Record != nil, p.EndToken}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestATokenEndsThoughItsMachineNeverRegisters(t *testing.T) {
	w := newWorld(t)
	snapshot := plan.Resolve(w.Cluster)
	record := plan.JoinFrom((&plan.Join{Node: "n", Site: "a", Time: w.now, SpentToken: "token"}).RoleBinding())
	replaced := &plan.Node{Name: "n", Created: w.now.Add(-time.Hour)}
	for _, node := range []*plan.Node{nil, replaced} {
		p := snapshot.PlanRecord(node, record, w.now)
		if p.EndToken != "" || p.RecheckAt.IsZero() {
			t.Fatalf("before the machine has its certificate: %+v", p)
		}
		if p = snapshot.PlanRecord(node, record, p.RecheckAt); p.EndToken != "token" {
			t.Fatalf("when its time is up: %+v", p)
		}
		if p = snapshot.PlanRecord(node, plan.JoinFrom(p.Record.RoleBinding()), w.now.Add(time.Hour)); p != (plan.RecordPlan{}) {
			t.Errorf("after that: %+v", p)
		}
	}
}
