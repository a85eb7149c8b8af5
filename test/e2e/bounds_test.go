package e2e

import "time"

// proxySyncPeriod is kube-proxy's sync period, which is also how long it waits after a sync that failed.
const proxySyncPeriod = 30 * time.Second

// busyMachine allows for work that takes under a second when the machine is idle, such as kube-proxy's first sync.
// It is well under proxySyncPeriod, so a sync that has to be tried again still fails a test.
const busyMachine = 10 * time.Second

// The bounds on outages and delays, which docs/lab.md lists. Where no rules are deleted, no connection may fail.
const (
	// modeChangeOutage applies when a kube-proxy starts in the other mode. It deletes the old rules before its first sync.
	modeChangeOutage = busyMachine
	// rewriteOutage applies when that kube-proxy never syncs, so that ours has to write its rules again. In iptables
	// mode ours notices within its sync period. In nftables mode it may not, and Mooring restarts it in that time.
	rewriteOutage = proxySyncPeriod + busyMachine

	// takeoverLimit is how long the takeover may take after the other proxy's DaemonSet is deleted. The pod has to
	// stop before the delay starts, and the coordinator has to act after it ends.
	takeoverLimit = takeoverDelay + 2*busyMachine

	// rollbackLimit is how long a bad change may last, from the edit until its node follows Services again.
	rollbackLimit = 3 * time.Minute
)
