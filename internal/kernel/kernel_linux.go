package kernel

import (
	"context"
	"fmt"
)

// Kernel keeps its netlink sockets open between calls, and caches what has not changed. The zero value is
// ready for use. It is not safe for concurrent use.
type Kernel struct {
	nft       nftReader
	legacy    [len(families)]legacyReader
	gaps      gapCache
	listeners listenerReader
	links     linkReader
}

// Close releases the sockets.
func (k *Kernel) Close() {
	k.nft.socket.close()
	k.listeners.socket.close()
	k.links.close()
}

// Rules reads netfilter. A back end that this kernel lacks counts as empty, but a lack of permission is an error.
func (k *Kernel) Rules(ctx context.Context) (Rules, error) {
	rules, err := k.nft.read()
	if err != nil {
		return Rules{}, fmt.Errorf("cannot read nftables: %w", err)
	}
	for i, f := range families {
		found, err := k.legacy[i].read(ctx, f)
		if err != nil {
			return Rules{}, fmt.Errorf("cannot read %s: %w", f.program(IPTablesLegacy), err)
		}
		rules.Legacy = rules.Legacy || found
	}
	return rules, nil
}

// Invalidate makes the next call of Rules reread a legacy table whose size has changed, even if it was just read.
func (k *Kernel) Invalidate() {
	for i := range k.legacy {
		k.legacy[i].invalidate()
	}
}
