package kernel

import (
	"context"
	"fmt"
)

// Kernel keeps its sockets open between looks, and remembers what has not
// changed. The zero value is ready for use, by one goroutine at a time.
type Kernel struct {
	nft       nftReader
	legacy    [len(families)]legacyReader
	listeners listenerReader
	links     linkReader
}

// Close releases the sockets.
func (k *Kernel) Close() {
	k.nft.socket.close()
	k.listeners.socket.close()
	k.links.close()
}

// Rules reads netfilter. A back end that this kernel lacks is empty; one that
// may not be read is an error.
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

// Doubt makes the next Rules read a changed legacy table, however lately it was read.
func (k *Kernel) Invalidate() {
	for i := range k.legacy {
		k.legacy[i].invalidate()
	}
}
