package e2e

import "time"

// The timers of kube-proxy and the agent. They are repeated here, so that a change that slows the product fails a test.
const (
	// proxySyncPeriod is kube-proxy's sync period, which is also how long it waits after a sync that failed.
	proxySyncPeriod = 30 * time.Second
	// checkInterval is the longest pause between two of the agent's checks: 10 s, and a tenth for jitter.
	checkInterval = 11 * time.Second
	// failingCheck is how long a check takes when packets are dropped: it tries the ClusterIP and then the endpoints, for 3 s each.
	failingCheck = 6 * time.Second
	// confirmation is the pause before the check that confirms a new verdict.
	confirmation = 2 * time.Second
	// restartGrace is how long the agent lets a proxy be missing while the ClusterIP still answers.
	restartGrace = 8 * time.Second
	// factsWrite is the longest that the agent holds back a write of its facts.
	factsWrite = 2 * time.Second
)

// busyMachine allows for work that takes under a second when the machine is idle, such as kube-proxy's first sync.
// It is well under proxySyncPeriod, so a sync that has to be tried again still fails a test.
const busyMachine = 10 * time.Second

// The bounds on outages and delays, which docs/lab.md lists. Where no rules are deleted, no connection may fail.
const (
	// modeChangeOutage applies when a kube-proxy starts in the other mode. It deletes the old rules before its first sync.
	modeChangeOutage = busyMachine
	// rewriteOutage applies when that kube-proxy never syncs, so that ours has to write its rules again. In iptables
	// mode ours notices within its sync period. In nftables mode it notices only when a Service or an endpoint
	// changes: that sync fails, and the retry writes all rules.
	rewriteOutage = proxySyncPeriod + busyMachine

	// takeoverLimit is how long the takeover may take after the other proxy's DaemonSet is deleted. The pod has to
	// stop before the delay starts, and the coordinator has to act after it ends.
	takeoverLimit = takeoverDelay + 2*busyMachine

	// rollbackLimit is how long a bad change may last, from the edit until its node follows Services again.
	rollbackLimit = 3 * time.Minute

	// diagnosisLimit is how long a fault that fails connections may take to reach the facts.
	diagnosisLimit = checkInterval + failingCheck + confirmation + failingCheck + factsWrite + busyMachine
	// quietDiagnosisLimit is the same for a fault under which the ClusterIP still answers.
	quietDiagnosisLimit = checkInterval + restartGrace + confirmation + factsWrite + busyMachine
	// partialDiagnosisLimit is the same when one of two endpoints is unreachable. One check in 16 then happens to
	// send all four of its connections to the other, so this allows for three such checks in a row.
	partialDiagnosisLimit = diagnosisLimit + 3*checkInterval
	// recoveryLimit is how long the facts may take to show that a fault is fixed. A failing check may just have begun.
	recoveryLimit = failingCheck + checkInterval + confirmation + factsWrite + busyMachine
)
