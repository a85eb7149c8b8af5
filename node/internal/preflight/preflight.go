//go:build linux

// Package preflight finds what would keep a machine from joining, or its pods from working on this boot or the next.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/progress"
)

// Finding is one problem.
type Finding struct {
	Check           join.Check
	Problem, Remedy string
	// Transient is set if the problem may pass by itself, as many do in the first minute of a boot.
	Transient bool
}

func (f Finding) String() string { return fmt.Sprintf("[%s] %s", f.Check, f.Problem) }

// checks holds the function for each ID in [join.Checks].
var checks = map[join.Check]func(context.Context, *machine.Machine) []Finding{
	join.CheckRoot:           checkRoot,
	join.CheckSystem:         checkSystem,
	join.CheckTools:          checkTools,
	join.CheckKernel:         checkKernel,
	join.CheckCgroups:        checkCgroups,
	join.CheckSwap:           checkSwap,
	join.CheckDisk:           checkDisk,
	join.CheckSysctl:         checkSysctl,
	join.CheckResolver:       checkResolver,
	join.CheckAPIAddress:     checkAPIAddress,
	join.CheckAPICertificate: checkAPICertificate,
	join.CheckClock:          checkClock,
	join.CheckToken:          checkToken,
	join.CheckNodeAddress:    checkNodeAddress,
	join.CheckServiceRoute:   checkServiceRoute,
	join.CheckPodRoute:       checkPodRoute,
	join.CheckPorts:          checkPorts,
	join.CheckFirewall:       checkFirewall,
	join.CheckHTTPProxy:      checkHTTPProxy,
	join.CheckOtherCluster:   checkOtherCluster,
	join.CheckSite:           checkSite,
	join.CheckNodeName:       checkNodeName,
	join.CheckRuntime:        checkRuntime,
	join.CheckRuntimeVersion: checkRuntimeVersion,
	join.CheckCNI:            checkCNI,
	join.CheckDowngrade:      checkDowngrade,
	join.CheckDrained:        checkDrained,
}

// Findings runs every check that is not skipped, on what the machine last observed.
func Findings(ctx context.Context, m *machine.Machine) []Finding {
	var all []Finding
	for _, id := range join.Checks {
		if m.Skips(id) {
			continue
		}
		for _, finding := range checks[id](ctx, m) {
			finding.Check = id
			all = append(all, finding)
		}
	}
	return all
}

// Run observes and checks the machine, again and again for as long as all that it finds may pass by itself.
// It prints the findings, and returns an error if there are any.
func Run(ctx context.Context, run *progress.Run, m *machine.Machine) error {
	run.Step("Checking this machine")
	var findings []Finding
	err := run.Retry(ctx, func() error {
		if err := m.Observe(ctx); err != nil {
			return err
		}
		if findings = Findings(ctx, m); len(findings) == 0 {
			return nil
		}
		var problems []string
		for _, finding := range findings {
			if !finding.Transient {
				return progress.Permanent(errors.New(finding.Problem))
			}
			problems = append(problems, finding.String())
		}
		return errors.New(strings.Join(problems, "\n"))
	})
	if len(findings) == 0 || ctx.Err() != nil {
		return err
	}
	return Report(run, findings)
}

// Report prints findings, and returns the error with which the run ends.
func Report(run *progress.Run, findings []Finding) error {
	for _, finding := range findings {
		run.Linef("%s", finding)
		run.Linef("    Remedy: %s", finding.Remedy)
		run.Linef("    To go on regardless: --skip %s", finding.Check)
	}
	return fmt.Errorf("preflight found %d problem(s), and nothing was changed", len(findings))
}

func found(remedy, format string, args ...any) []Finding {
	return []Finding{{Problem: fmt.Sprintf(format, args...), Remedy: remedy}}
}

func foundForNow(remedy, format string, args ...any) []Finding {
	return []Finding{{Problem: fmt.Sprintf(format, args...), Remedy: remedy, Transient: true}}
}
