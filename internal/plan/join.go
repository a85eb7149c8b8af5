package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mooring-dev/mooring/api"
)

const (
	// joinTime is how long a machine has to fetch its certificate and register. Its name is reserved, and its token kept, for that long.
	joinTime = 10 * time.Minute
	// requestLifetime is how long a request may be approved. A request outlasts its token by
	// a day, so one that was made with a leaked token could otherwise wait for a Node's deletion.
	requestLifetime = 15 * time.Minute

	// reasonAutoApproved is the reason with which kube-controller-manager approves.
	reasonAutoApproved = "AutoApproved"
)

// Verdict is what happens to a CertificateSigningRequest.
type Verdict int8

// The verdicts. The zero value leaves the request alone, and says nothing.
const (
	VerdictApprove Verdict = iota + 1
	VerdictDeny
	// VerdictWarn leaves the request as it is, with an Event.
	VerdictWarn
)

// Decision is a Verdict with its reason.
type Decision struct {
	Verdict Verdict
	Reason  api.CertificateReason
	Message string
}

func decision(verdict Verdict, reason api.CertificateReason, format string, args ...any) Decision {
	return Decision{verdict, reason, fmt.Sprintf(format, args...)}
}

// Event returns the Event that reports the decision.
func (d Decision) Event() Event {
	return Event{Warning: d.Verdict != VerdictApprove, Reason: string(d.Reason), Message: d.Message}
}

// JoinInput holds what the decision on a request to join depends on, besides the Sites.
type JoinInput struct {
	Request    *Request
	NodeExists bool
	// Retired is set if a machine was retired under the name.
	Retired bool
	// OfName is the record of the name that is asked for, and OfToken that of the join which spent the token. Either may be nil.
	OfName, OfToken *Join
	Now             time.Time
}

// JoinPlan is what should happen to a request to join.
type JoinPlan struct {
	Decision
	// Record, unless it is nil, must be stored. A request is approved only by a plan that has read its record back.
	Record *Join
	// EndToken is a token to delete before that, because the record that is replaced is the only one of its use.
	EndToken string
}

// PlanJoin decides a machine's request for a kubelet's client certificate.
func (snap *Snapshot) PlanJoin(in JoinInput) JoinPlan {
	r, earlier := in.Request, in.OfName
	if snap.Config.Paused {
		return JoinPlan{}
	}
	if !r.Approved.IsZero() {
		return in.planApproved()
	}
	recorded := earlier != nil && earlier.Key == r.Key && earlier.Site == r.Terms.Site && earlier.SpentToken == r.spends()
	refuse := func(verdict Verdict, reason api.CertificateReason, format string, args ...any) JoinPlan {
		return JoinPlan{Decision: decision(verdict, reason, format, args...)}
	}
	switch site := snap.sites[r.Terms.Site]; {
	case r.Invalid != "":
		return refuse(VerdictDeny, api.InvalidRequest, "This is no request for a kubelet's client certificate: %s. Join with the script that kubectl mooring bootstrap prints.", r.Invalid)
	case r.Terms.Site == "":
		return refuse(VerdictDeny, api.UnknownSite, "The token names no Site. Make a new one with this release's kubectl mooring bootstrap.")
	case site == nil || site.DeletionTimestamp != nil:
		return refuse(VerdictDeny, api.UnknownSite, "The token is for Site %s, which does not exist or is being deleted. Apply the Site, and then join with a new token.", r.Terms.Site)
	case in.OfToken != nil && (in.OfToken.Node != r.Node || !recorded):
		return refuse(VerdictDeny, api.TokenUsed, "The token was good for one machine, and %s has used it. Run kubectl mooring bootstrap once for each machine, or use --format token.", in.OfToken.Node)
	case in.Retired && (snap.ServerVersion == nil || snap.ServerVersion.LessThan(namesCredentials)):
		return refuse(VerdictDeny, api.NameRetired,
			"A machine was retired under the name %s, and before Kubernetes %s its certificate cannot be told from a new one. Give this machine another name. "+
				"If the old certificate is destroyed, remove the name from the ConfigMap %s/%s instead.", r.Node, namesCredentials, snap.Namespace, api.RetiredName)
	case in.NodeExists:
		return refuse(VerdictWarn, api.NodeExists,
			"A Node named %s exists, and this certificate would open the Secrets of its pods. If the machine is meant to replace it: kubectl certificate approve %s. Otherwise give the machine another name.", r.Node, r.Name)
	case earlier != nil && !recorded && !earlier.Registered && in.Now.Before(earlier.Time.Add(joinTime)):
		return refuse(VerdictDeny, api.NameJustGiven,
			"Another machine has just been given the name %s. Give this one another name, or join with a new token after %s.", r.Node, earlier.Time.Add(joinTime).UTC().Format(time.RFC3339))
	case in.Now.After(r.Created.Add(requestLifetime)):
		return refuse(VerdictWarn, api.RequestTooOld,
			"The request for %s is over %.0f minutes old, so its token may have been revoked. If you expect this machine: kubectl certificate approve %s", r.Node, requestLifetime.Minutes(), r.Name)
	case !recorded || earlier.Registered:
		return in.record(in.Now)
	}
	return JoinPlan{Decision: decision(VerdictApprove, api.JoinApproved, "%s joins Site %s with the token %s.", r.Node, r.Terms.Site, r.Token)}
}

// planApproved records a join that someone else has approved, unless a later one has taken the name.
func (in JoinInput) planApproved() JoinPlan {
	r, earlier := in.Request, in.OfName
	// Times are in whole seconds. The keys break a tie, so that two requests cannot keep replacing each other's record.
	isLatest := earlier == nil || earlier.Key != r.Key && cmp.Or(r.Approved.Compare(earlier.Time), cmp.Compare(r.Key, earlier.Key)) > 0
	if r.Invalid != "" || r.ApprovedAs == string(api.JoinApproved) || !isLatest {
		return JoinPlan{}
	}
	p := in.record(r.Approved)
	if r.ApprovedAs == reasonAutoApproved {
		p.Decision = decision(VerdictWarn, api.ApprovedByCluster,
			"The cluster itself approved the certificate for %s, without Mooring's checks, so a token may become any node. Keep admissionPolicies.enabled on, which prevents that.", r.Node)
	}
	return p
}

func (in JoinInput) record(at time.Time) JoinPlan {
	r := in.Request
	p := JoinPlan{Record: &Join{Node: r.Node, Site: r.Terms.Site, Key: r.Key, Time: at.UTC().Truncate(time.Second), SpentToken: r.spends()}}
	if earlier := in.OfName; earlier != nil {
		p.Record.ResourceVersion = earlier.ResourceVersion
		p.EndToken = when(!earlier.TokenEnded && earlier.SpentToken != r.Token, earlier.SpentToken)
	}
	return p
}

// RecordRefused is the decision on a request whose record the API server refuses to store.
func RecordRefused(r *Request, refusal string) Decision {
	return decision(VerdictWarn, api.RecordRefused, "The join of %s cannot be recorded: %s. Let the coordinator write RoleBindings in its namespace.", r.Node, printable(refusal))
}

// spends returns the ID of the request's token if that is good for one machine, or "".
func (r *Request) spends() string { return when(r.Terms.OneMachine, r.Token) }

// RecordPlan is what should happen to the record of a node's join.
type RecordPlan struct {
	// EndToken is a token to delete. Record, unless it is nil, must be stored after that.
	EndToken string
	Record   *Join
	// RecheckAt is when the record must be planned again, or zero.
	RecheckAt time.Time
}

// PlanRecord keeps the record of a join in step with its Node, and ends its token. Either may be nil.
func (snap *Snapshot) PlanRecord(node *Node, stored *Join, now time.Time) (p RecordPlan) {
	if snap.Config.Paused || stored == nil && (node == nil || !node.Joined()) {
		return p
	}
	var next Join
	if stored != nil {
		next = *stored
	} else {
		next = Join{Node: node.Name, Site: snap.homeSite(node, nil)}
	}
	if node != nil {
		next.Registered, next.Site = true, cmp.Or(node.Labels.Get(api.LabelOutside), next.Site)
	}
	if next.SpentToken != "" && !next.TokenEnded {
		// The machine needs its token to fetch the certificate. A Node that is older than the join does not show that it has.
		if node != nil && !node.Created.Before(next.Time) || passed(next.Time.Add(joinTime), now, &p.RecheckAt) {
			p.EndToken, next.TokenEnded = next.SpentToken, true
		}
	}
	if stored == nil || next != *stored {
		p.Record = &next
	}
	return p
}
