package reach

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/internal/probe"
)

const (
	// Every path carries smallPacket, most carry ethernetPacket, and none carries more than jumboPacket.
	smallPacket    = 576
	ethernetPacket = 1500
	jumboPacket    = 9216
	// sizesAtOnce narrows Ethernet's range to one size in three rounds.
	sizesAtOnce = 9
	// minSizeTimeout is how long each size gets at least. A slow path gets more.
	minSizeTimeout = time.Second
)

// segmentFor returns the TCP segment that makes an IP packet of this size.
func segmentFor(packet int, to netip.Addr) int {
	const ipv4Headers, ipv6Headers = 40, 60
	if to.Is4() {
		return packet - ipv4Headers
	}
	return packet - ipv6Headers
}

// findLargestPacket repeats an exchange that stalled, with packets of limited sizes. It returns the largest size
// that passes, or 0 if size makes no difference. It tries the earlier result first, which may be 0.
func findLargestPacket(ctx context.Context, earlier int, try func(ctx context.Context, packet int) probe.Outcome) int {
	start := time.Now()
	if try(ctx, smallPacket).Failed() {
		return 0
	}
	timeout := max(minSizeTimeout, 3*time.Since(start))

	passes, fails := smallPacket, jumboPacket+1
	sizes := []int{ethernetPacket, jumboPacket}
	if earlier > 0 {
		sizes = []int{earlier, earlier + 1, jumboPacket}
	}
	for ; len(sizes) > 0 && ctx.Err() == nil; sizes = sizesBetween(passes, fails) {
		round, cancel := context.WithTimeout(ctx, timeout)
		outcomes := atOnce(sizes, func(size int) probe.Outcome { return try(round, size) })
		cancel()
		// A failure below a size that passes was only a lost packet.
		for i, size := range slices.Backward(sizes) {
			if !outcomes[i].Failed() {
				passes = size
				break
			}
			fails = size
		}
	}
	if passes == jumboPacket {
		return 0
	}
	return passes
}

// sizesBetween returns sizes that are evenly spread between the two, in rising order.
func sizesBetween(low, high int) (sizes []int) {
	step := (high - low + sizesAtOnce) / (sizesAtOnce + 1)
	for size := low + step; size < high; size += step {
		sizes = append(sizes, size)
	}
	return sizes
}

func atOnce[T any](items []T, try func(T) probe.Outcome) []probe.Outcome {
	outcomes := make([]probe.Outcome, len(items))
	var tries sync.WaitGroup
	for i, item := range items {
		tries.Go(func() { outcomes[i] = try(item) })
	}
	tries.Wait()
	return outcomes
}
