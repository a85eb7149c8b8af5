//go:build linux

package record_test

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/nodetest"
	"github.com/mooring-dev/mooring/node/internal/record"
	"github.com/mooring-dev/mooring/test/expect"
)

func open(t *testing.T, root host.Root) *record.Record {
	t.Helper()
	rec, err := record.Open(root)
	expect.Must(t, err)
	return rec
}

func TestFirstFormatGivesBackItsFlags(t *testing.T) {
	rec := open(t, nodetest.FirstFormat(t))
	got, err := rec.Settings(&join.Settings{
		Site: join.Site{Labels: map[string]string{"where": "factory", "kubernetes.azure.com/managed": "false"}},
		Cluster: join.Cluster{
			APIServer: state.APIServer{URL: "https://moved.example"}, Domain: "cluster.local", DNS: []netip.Addr{netip.MustParseAddr("10.96.0.10")},
		},
	})
	expect.Must(t, err)
	want := join.Flags{
		Labels:         map[string]string{"nodeGroup": "edge"},
		Taints:         []corev1.Taint{{Key: "line", Value: "7", Effect: corev1.TaintEffectNoSchedule}},
		Gate:           new(true),
		HostLabels:     map[string]string{"example.com/rack": "r7", "example.com/row": "2"},
		ProviderID:     "metal://press-1",
		APIServer:      state.APIServer{URL: "https://10.99.0.1:6443", TLSServerName: "kubernetes.default.svc", Source: state.SourceFlag},
		ClusterDomain:  "corp.example",
		RegistryMirror: "https://registry.example:5000",
		PauseImage:     "lab.invalid/pause:1",
	}
	if diff := cmp.Diff(want, got.Flags, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
	if address := rec.Address().String(); address != "10.20.0.2" || got.KubeletVersion != "v1.34.3" || rec.Get(record.NodeName) != "press-1" {
		t.Errorf("got the address %s and the version %s", address, got.KubeletVersion)
	}
}

func TestFirstFormatTellsEditedFilesFromOurs(t *testing.T) {
	root := nodetest.FirstFormat(t)
	nodetest.Write(t, root, nodetest.Files{
		host.SysctlFile:       "net.ipv4.ip_forward = 1\nvm.swappiness = 0\n",
		containerd.ConfigFile: "imports = ['/etc/containerd/conf.d/*.toml']\n" + root.Read(containerd.ConfigFile),
	})
	// The tool that edited the config kept its time, and a later run of the script failed before it wrote anything.
	long, now := time.Now().Add(-2*time.Hour), time.Now().Add(time.Second)
	expect.Must(t, os.Chtimes(root.Path(containerd.ConfigFile), long, long))
	expect.Must(t, os.Chtimes(root.Path(record.Dir), now, now))

	expect.Must(t, open(t, root).Begin())
	for name, changed := range map[string]bool{host.SysctlFile: true, containerd.ConfigFile: true, containerd.Program: false, host.KubeletDropIn: false} {
		if rec := open(t, root); rec.Changed(name) != changed || rec.Owns(name) == changed {
			t.Errorf("%s: want changed=%t", name, changed)
		}
	}
	if !open(t, nodetest.FirstFormat(t)).Owns(containerd.ConfigFile) {
		t.Error("the config that the script wrote is not taken for ours")
	}
}

func TestTheTokenAndPassingSkipsAreNotRemembered(t *testing.T) {
	rec := open(t, nodetest.New(t, nil))
	expect.Must(t, rec.Begin())
	expect.Must(t, rec.Remember(join.Settings{
		Token: join.Token{Command: "vault read secret"}, Forget: []string{"label"}, Flags: join.Flags{Skip: []join.Check{join.CheckDrained, join.CheckFirewall}},
	}))
	got, err := rec.Settings(nil)
	expect.Must(t, err)
	if text := string(got.Encode()); strings.Contains(text, "vault") || got.Forget != nil || !cmp.Equal(got.Flags.Skip, []join.Check{join.CheckFirewall}) {
		t.Errorf("it remembers %s", text)
	}
}

func TestANewerLedgerIsRefused(t *testing.T) {
	if _, err := record.Open(nodetest.New(t, nodetest.Files{record.Ledger: "format 3\n"})); err == nil || !strings.Contains(err.Error(), "newer mooring-node") {
		t.Errorf("got %v", err)
	}
}
