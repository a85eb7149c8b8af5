//go:build linux

// Command mooring-node joins a machine to a Site, and upgrades and resets it. See docs/bootstrap.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/mooring-dev/mooring/node"
)

func main() {
	// The first signal lets a command clean up; a second one ends the program.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	os.Exit(node.Main(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
