//go:build linux

package install

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/nodetest"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestConntrackIsRaisedAndNeverLowered(t *testing.T) {
	t.Setenv("PATH", "") // so that no module is loaded
	for before, want := range map[string]string{"8192": strconv.Itoa(max(131072, 32768*runtime.NumCPU())), "99999999": "99999999"} {
		root := nodetest.New(t, nodetest.Files{conntrackMax: before, "/proc/sys/net/ipv4/ip_forward": "0"})
		expect.Must(t, prepareKernel(t.Context(), root))
		if got := root.Read(conntrackMax); got != want || root.Read("/proc/sys/net/ipv4/ip_forward") != "1" {
			t.Errorf("from %s it went to %s, want %s and forwarding on", before, got, want)
		}
	}
}

func TestPodsGetAResolverThatTheyCanReach(t *testing.T) {
	const resolved, manager, lan = "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "nameserver 192.168.1.1\n"
	for want, files := range map[string]nodetest.Files{
		host.ResolvConf: {host.ResolvConf: "nameserver 10.0.0.2\r\n", resolved: "# No DNS servers known.\n"},
		resolved:        {host.ResolvConf: "nameserver 127.0.0.53\n", resolved: lan},
		manager:         {host.ResolvConf: "nameserver ::1\n", resolved: "nameserver 127.0.0.1\n", manager: lan},
		"/dev/null":     {},
	} {
		if got, usable := nodetest.New(t, files).PodResolvConf(); got != want || !usable {
			t.Errorf("%v: got %s, %t", files, got, usable)
		}
	}
}
