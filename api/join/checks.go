package join

import (
	"fmt"
	"slices"
	"strings"
)

// Check is the ID of a preflight check.
type Check string

// The checks. docs/bootstrap.md says what each one finds.
const (
	CheckRoot           Check = "root"
	CheckSystem         Check = "system"
	CheckTools          Check = "tools"
	CheckKernel         Check = "kernel"
	CheckCgroups        Check = "cgroups"
	CheckSwap           Check = "swap"
	CheckDisk           Check = "disk"
	CheckSysctl         Check = "sysctl"
	CheckResolver       Check = "resolver"
	CheckAPIAddress     Check = "api-address"
	CheckAPICertificate Check = "api-certificate"
	CheckClock          Check = "clock"
	CheckToken          Check = "token"
	CheckNodeAddress    Check = "node-address"
	CheckServiceRoute   Check = "service-route"
	CheckPodRoute       Check = "pod-route"
	CheckPorts          Check = "ports"
	CheckFirewall       Check = "firewall"
	CheckHTTPProxy      Check = "http-proxy"
	CheckOtherCluster   Check = "other-cluster"
	CheckSite           Check = "site"
	CheckNodeName       Check = "node-name"
	CheckRuntime        Check = "runtime"
	CheckRuntimeVersion Check = "runtime-version"
	CheckCNI            Check = "cni"
	CheckDowngrade      Check = "downgrade"
	CheckDrained        Check = "drained"
)

// Checks lists the checks in the order in which they run.
var Checks = []Check{
	CheckRoot, CheckSystem, CheckTools, CheckKernel, CheckCgroups, CheckSwap, CheckDisk, CheckSysctl, CheckResolver,
	CheckAPIAddress, CheckAPICertificate, CheckClock, CheckToken, CheckNodeAddress, CheckServiceRoute, CheckPodRoute,
	CheckPorts, CheckFirewall, CheckHTTPProxy, CheckOtherCluster, CheckSite, CheckNodeName,
	CheckRuntime, CheckRuntimeVersion, CheckCNI, CheckDowngrade, CheckDrained,
}

// SkippedOnce reports whether skipping the check holds for one run only. Such a check judges a moment, where the
// others judge how the machine is set up.
func (c Check) SkippedOnce() bool {
	return slices.Contains([]Check{
		CheckRoot, CheckAPIAddress, CheckAPICertificate, CheckClock, CheckToken,
		CheckOtherCluster, CheckSite, CheckNodeName, CheckDowngrade, CheckDrained,
	}, c)
}

// ParseChecks validates the values of --skip.
func ParseChecks(ids []string) ([]Check, error) {
	var checks []Check
	for _, id := range ids {
		switch check := Check(strings.TrimSpace(id)); {
		case slices.Contains(Checks, check):
			checks = append(checks, check)
		case check != "":
			return nil, fmt.Errorf("there is no check %q; the checks are %v", id, Checks)
		}
	}
	return checks, nil
}
