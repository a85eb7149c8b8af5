package agent

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	overlapPeriod = 10 * time.Second
	// The routes are read again only after routeBackoffFactor times as long as that took, since a router may have a million.
	routeBackoffFactor = 100
	// rangesTimeout bounds how long the first facts wait for the Service ranges.
	rangesTimeout = 5 * time.Second
	// noRangesRetry is how often a cluster without the ServiceCIDR API is asked whether it has been upgraded.
	noRangesRetry = 10 * time.Minute
	// linkDownGrace is how long an overlap outlasts its link. Without it, a reboot or a VPN that
	// reconnects would let the Site change to nftables mode just before the network returns.
	linkDownGrace = 10 * time.Minute
)

// overlapFindings holds the host's overlap with the Service ranges. With a warning, it is the last one known.
type overlapFindings struct {
	facts.Overlap
	warning string
}

// watchOverlap compares the host's routes with the cluster's ServiceCIDRs, until ctx ends.
func (a *agent) watchOverlap(ctx context.Context, previous *facts.Facts) {
	var last facts.Overlap
	if previous != nil {
		last = previous.ServiceOverlap // a reboot seldom changes a host's networks
	}
	changed := wake.NewSignal()
	serviceCIDRs := a.client.ServiceCIDRs(changed.Raise)
	if !a.loadServiceCIDRs(ctx, serviceCIDRs, last) {
		return
	}
	var watch sync.WaitGroup
	defer watch.Wait()
	watch.Go(func() { serviceCIDRs.Run(ctx) })

	var host kernel.Kernel
	defer host.Close()
	for seenAt, pause := time.Now(), time.Duration(0); changed.Wait(ctx, pause); {
		start, ranges := time.Now(), serviceRanges(serviceCIDRs.List())
		overlap, err := host.Overlap(ranges)
		pause = max(overlapPeriod, routeBackoffFactor*time.Since(start))
		var warning string
		switch {
		case err != nil:
			warning = err.Error()
		case overlap != facts.Overlap{}:
			last, seenAt = overlap, start
		case !slices.Contains(ranges, last.ServiceRange) || !linkIsDown(last.Link) || time.Since(seenAt) > linkDownGrace:
			last = facts.Overlap{}
		}
		a.overlap.set(overlapFindings{last, warning}, a.wakePublisher)
	}
}

// loadServiceCIDRs fills the informer, and reports false if ctx ends first. The informer does not
// run yet, because on a cluster without this API it would retry every few seconds, from every node.
func (a *agent) loadServiceCIDRs(ctx context.Context, serviceCIDRs *informer.Informer[networkingv1.ServiceCIDR], last facts.Overlap) bool {
	for {
		attempt, cancel := context.WithTimeout(ctx, rangesTimeout)
		err := serviceCIDRs.Load(attempt)
		cancel()
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		found, retry := overlapFindings{last, err.Error()}, overlapPeriod
		if apierrors.IsNotFound(err) {
			// kube-proxy learns the ranges from the same API, so here it drops nothing.
			found, retry = overlapFindings{}, noRangesRetry
		}
		a.overlap.set(found, a.wakePublisher)
		wake.Sleep(ctx, wait.Jitter(retry, 0.5))
	}
}

func serviceRanges(serviceCIDRs []*networkingv1.ServiceCIDR) (ranges []netip.Prefix) {
	for _, serviceCIDR := range serviceCIDRs {
		for _, cidr := range serviceCIDR.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				ranges = append(ranges, prefix)
			}
		}
	}
	return ranges
}

// linkIsDown is also true of a link that does not exist.
func linkIsDown(name string) bool {
	link, err := net.InterfaceByName(name)
	return err != nil || link.Flags&net.FlagRunning == 0
}
