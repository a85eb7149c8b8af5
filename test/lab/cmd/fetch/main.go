// Command fetch fills the cache with the Kubernetes programs, etcd and CoreDNS, for `make tools`.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"

	"github.com/mooring-dev/mooring/test/internal/programs"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	if runtime.GOOS != "linux" {
		return nil // Kubernetes publishes no servers for other systems, and the tests that need them say so
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	set, err := programs.Locate()
	if err != nil {
		return err
	}
	if err := set.Fetch(ctx, os.Stderr); err != nil {
		return err
	}
	return set.FetchCoreDNS(ctx, os.Stderr)
}
