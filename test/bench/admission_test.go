package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mooring-dev/mooring/test/expect"
)

// BenchmarkAdmission profiles the API server during a cold start, and then while every kubelet updates its status.
func BenchmarkAdmission(b *testing.B) {
	f := newFleet(b, *fleetSize, usualSites)
	b.ReportMetric(0, "ns/op")
	var leader *coordinator
	b.ReportMetric(f.policyShare(func() {
		leader = f.startCoordinator()
		f.awaitLabelled()
	}), "cold-%")
	expect.Must(b, leader.process.Kill()) // its conditions and Events are no part of a heartbeat
	b.ReportMetric(f.policyShare(func() { forEach(b, f.nodes, f.heartbeat) }), "heartbeat-%")
}

// focusedShare matches the heading in which pprof says how much of a profile it shows.
var focusedShare = regexp.MustCompile(`accounting for \S+, ([\d.]+)% of`)

// policyShare returns the percentage of the API server's CPU samples that are in admission policies while work runs.
func (f *fleet) policyShare(work func()) float64 {
	b := f.b
	working, done := context.WithCancel(b.Context())
	var (
		profiler errgroup.Group
		profiles []string
		folder   = b.TempDir()
	)
	// A profile's length is fixed when it begins, so the work is covered by short ones.
	profiler.Go(func() error {
		for working.Err() == nil {
			data, err := f.Client.CoreV1().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", "2").DoRaw(b.Context())
			if err != nil {
				return err
			}
			path := filepath.Join(folder, fmt.Sprint(len(profiles)))
			if err := os.WriteFile(path, data, 0o600); err != nil {
				return err
			}
			profiles = append(profiles, path)
		}
		return nil
	})
	work()
	done()
	expect.Must(b, profiler.Wait())

	args := append([]string{"tool", "pprof", "-top", "-nodefraction=0", "-symbolize=none", "-focus=admission/plugin/policy/"}, profiles...)
	top, err := exec.CommandContext(b.Context(), "go", args...).CombinedOutput()
	found := focusedShare.FindSubmatch(top)
	if err != nil || found == nil {
		b.Fatalf("go tool pprof: %v\n%s", err, top)
	}
	share, err := strconv.ParseFloat(string(found[1]), 64)
	expect.Must(b, err)
	return share
}
