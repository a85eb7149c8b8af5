// Command fetch fills the cache with the Kubernetes programs, etcd, CoreDNS and konnectivity, for `make tools`.
// With -slow it adds what only `make test-slow` needs.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"

	"github.com/mooring-dev/mooring/test/internal/programs"
)

func main() {
	slow := flag.Bool("slow", false, "also fetch what only the tests in test/slow need")
	flag.Parse()
	if err := run(*slow); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(slow bool) error {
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
	if err := set.FetchKonnectivity(ctx, os.Stderr); err != nil {
		return err
	}
	if err := set.FetchCoreDNS(ctx, os.Stderr); err != nil || !slow {
		return err
	}
	return set.FetchSlow(ctx, os.Stderr)
}
