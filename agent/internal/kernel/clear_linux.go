package kernel

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
)

// Clear removes kube-proxy's rules from one dataplane, and leaves every other
// rule. It calls mayProceed right before each change, and stops at its error.
func (k *Kernel) Clear(ctx context.Context, d facts.Dataplane, mayProceed func() error) error {
	defer k.Invalidate()
	for _, f := range families {
		var err error
		switch d {
		case NFTables:
			err = deleteProxyTable(f, mayProceed)
		case IPTablesLegacy, IPTablesNFT:
			err = k.clearIPTables(ctx, f, d, mayProceed)
		default:
			err = fmt.Errorf("the managed proxy never runs in %s mode", d.Mode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func deleteProxyTable(f family, mayProceed func() error) error {
	if err := mayProceed(); err != nil {
		return err
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(&nftables.Table{Family: nftables.TableFamily(f.netfilter), Name: kubeProxyTable})
	if err := conn.Flush(); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EAFNOSUPPORT) {
		return fmt.Errorf("cannot delete the table %s: %w", kubeProxyTable, err)
	}
	return nil
}

// clearIPTables uses one transaction for each table. Deleting chain by chain would take several commands for
// each Service, and pass through states that drop traffic.
func (k *Kernel) clearIPTables(ctx context.Context, f family, d facts.Dataplane, mayProceed func() error) error {
	// Clear nat last. Leftover rules are detected by that table, so an earlier failure is noticed and retried.
	for _, table := range []string{"mangle", "filter", "nat"} {
		exists, err := k.hasTable(f, d, table)
		if err != nil {
			return err
		}
		if !exists {
			continue
		}
		removal := newRemoval()
		if err := save(ctx, f.program(d), table, removal.visit); err != nil {
			return err
		}
		script := removal.script(table)
		if script == "" {
			continue
		}
		if err := mayProceed(); err != nil {
			return err
		}
		if err := run(ctx, strings.NewReader(script), nil, f.program(d)+"-restore", "--noflush", "--wait", "5"); err != nil {
			return err
		}
	}
	return nil
}

func (k *Kernel) hasTable(f family, d facts.Dataplane, table string) (bool, error) {
	if d == IPTablesLegacy {
		return f.hasLegacyTable(table)
	}
	return k.nft.has(unix.NFT_MSG_GETTABLE, f.netfilter, stringAttr(unix.NFTA_TABLE_NAME, table))
}
