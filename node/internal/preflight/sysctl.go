//go:build linux

package preflight

import (
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
)

const sysctlConf = "/etc/sysctl.conf"

// sysctlDirs are in rising order of precedence: a file hides one of the same name in an earlier folder.
var sysctlDirs = []string{"/lib/sysctl.d", "/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d", "/run/sysctl.d", "/etc/sysctl.d"}

// neededSysctls must be 1. The names in a group are aliases of one setting.
var neededSysctls = [][]string{
	{"net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding"},
	{"net.ipv4.conf.default.forwarding"},
	{"net.bridge.bridge-nf-call-iptables"},
}

// checkSysctl finds a line that overrides our own file. We set these values again whenever the kubelet starts, but
// sysctl --system, which configuration tools run at any time, would switch them off under running pods.
func checkSysctl(_ context.Context, m *machine.Machine) (findings []Finding) {
	files := sysctlFilesAfterOurs(m.Root)
	for _, names := range neededSysctls {
		var last []Finding
		for _, file := range files {
			for i, line := range strings.Split(m.Root.Read(file), "\n") {
				switch value, sets := sysctlValue(line, names); {
				case sets && value == "0":
					last = found("Take that line out.", "%s switches off what pods need, at each boot: %s", fmt.Sprintf("%s:%d", file, i+1), strings.TrimSpace(line))
				case sets:
					last = nil
				}
			}
		}
		if len(last) > 0 && !slices.Contains(findings, last[0]) {
			findings = append(findings, last...)
		}
	}
	return findings
}

// sysctlFilesAfterOurs returns the files in the order in which they are applied.
func sysctlFilesAfterOurs(root host.Root) []string {
	byName := map[string]string{}
	for _, dir := range sysctlDirs {
		for _, file := range root.Glob(dir + "/*.conf") {
			if path.Base(file) > path.Base(host.SysctlFile) {
				byName[path.Base(file)] = file
			}
		}
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return append(files, sysctlConf)
}

// sysctlValue returns the value of a line that sets one of the names. A key may be a pattern, have slashes for its
// dots, and start with a dash.
func sysctlValue(line string, names []string) (value string, sets bool) {
	key, value, isAssignment := strings.Cut(line, "=")
	pattern := strings.ReplaceAll(strings.TrimLeft(strings.TrimSpace(key), "-/"), "/", ".")
	return strings.TrimSpace(value), isAssignment && slices.ContainsFunc(names, func(name string) bool {
		matches, _ := filepath.Match(pattern, name)
		return matches
	})
}
