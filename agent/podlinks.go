package agent

import (
	"net/netip"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/trace"
	"github.com/mooring-dev/mooring/internal/probe/lend"
)

// podLinksPeriod spares the kernel a lookup for each Plan, which is made again after every check.
const podLinksPeriod = 3 * time.Second

// podLinks remembers how the probe pod is attached to the node.
type podLinks struct {
	probe  *lend.Peer
	seenAt time.Time
	found  map[netip.Addr]string
}

// unfiltered returns the value of reach.Selection.Unfiltered. The probe may be nil.
func (l *podLinks) unfiltered(probe *lend.Peer) map[netip.Addr]string {
	if probe == nil {
		return nil
	}
	if probe != l.probe || time.Since(l.seenAt) > podLinksPeriod {
		*l = podLinks{probe: probe, seenAt: time.Now(), found: map[netip.Addr]string{}}
		for _, address := range probe.Addresses {
			if link := trace.UnfilteredLink(address); link != "" {
				l.found[address] = link
			}
		}
	}
	return l.found
}
