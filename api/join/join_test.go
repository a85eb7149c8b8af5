package join

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api/state"
)

func remembered() Flags {
	return Flags{
		Labels:     map[string]string{"line": "7", "zone": "a"},
		Taints:     []corev1.Taint{{Key: "gpu", Value: "a100", Effect: corev1.TaintEffectNoSchedule}, {Key: "shop", Effect: corev1.TaintEffectNoExecute}},
		Gate:       new(false),
		HostLabels: map[string]string{"rack": "r7"},
		NodeIPs:    []netip.Addr{netip.MustParseAddr("10.0.0.5")},
		ProviderID: "metal://1",
		APIServer:  state.APIServer{URL: "https://10.0.0.1", TLSServerName: "kubernetes.default.svc"},
		Mirror:     "https://user:hunter2@mirror.example",
		Skip:       []Check{CheckSwap},
	}
}

func TestASecondRunKeepsWhatIsNotGiven(t *testing.T) {
	for name, tc := range map[string]struct {
		given  Flags
		forget []string
		change func(*Flags)
	}{
		"nothing":       {change: func(*Flags) {}},
		"one label":     {given: Flags{Labels: map[string]string{"line": "8"}}, change: func(f *Flags) { f.Labels["line"] = "8" }},
		"the gate":      {given: Flags{Gate: new(true)}, change: func(f *Flags) { f.Gate = new(true) }},
		"a check":       {given: Flags{Skip: []Check{CheckDisk, CheckSwap}}, change: func(f *Flags) { f.Skip = []Check{CheckDisk, CheckSwap} }},
		"an interface":  {given: Flags{NodeInterface: "eth1"}, change: func(f *Flags) { f.NodeInterface, f.NodeIPs = "eth1", nil }},
		"an API name":   {given: Flags{APIServer: state.APIServer{URL: "https://api.example"}}, change: func(f *Flags) { f.APIServer = state.APIServer{URL: "https://api.example"} }},
		"forgetting":    {forget: []string{"mirror", "taint"}, change: func(f *Flags) { f.Mirror, f.Taints = "", nil }},
		"all new lines": {given: Flags{Labels: map[string]string{"a": "b"}}, forget: []string{"label"}, change: func(f *Flags) { f.Labels = map[string]string{"a": "b"} }},
		"a taint's value": {
			given: Flags{Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}},
			change: func(f *Flags) {
				f.Taints = []corev1.Taint{f.Taints[1], {Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			},
		},
	} {
		before, want := remembered(), remembered()
		tc.change(&want)
		equate := cmpopts.EquateComparable(netip.Addr{})
		got := tc.given.Over(before, tc.forget)
		if diff := cmp.Diff(want, got, equate) + cmp.Diff(remembered(), before, equate); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if changes := strings.Join(got.Changes(before), "\n"); (changes == "") != (name == "nothing") || strings.Contains(changes, "hunter2") {
			t.Errorf("%s: the changes are %q", name, changes)
		}
	}
}

func TestDefaultsForTheNode(t *testing.T) {
	s := Settings{Cluster: Cluster{NeedsProviderID: true}}
	if got := s.NodeTaints(); !slices.Equal(got, []corev1.Taint{Gate}) || s.ProviderID("press-1") != "mooring://press-1" {
		t.Errorf("got the taints %v and the provider ID %q", got, s.ProviderID("press-1"))
	}
	s.Flags = Flags{Gate: new(false), ProviderID: "metal://1"}
	if got := s.NodeTaints(); len(got) > 0 || s.ProviderID("press-1") != "metal://1" {
		t.Errorf("got the taints %v and the provider ID %q", got, s.ProviderID("press-1"))
	}
}

func TestChooseKubelet(t *testing.T) {
	for _, tc := range []struct{ server, flag, want string }{
		{"v1.34.3-gke.100", "", "v1.34.3"},
		{"v1.34.3", "1.31.9", "v1.31.9"},
		{"v1.34.3", "v1.30.9", "at most 3 older"},
		{"v1.34.3", "v1.35.0", "no newer"},
		{"v1.30.100-akslts", "", "pass --kubelet-version with the last upstream patch of v1.30"},
		{"v1.30.100", "v1.30.14", "v1.30.14"},
	} {
		got, err := ChooseKubelet(tc.flag, version.MustParseGeneric(tc.server))
		if got != tc.want && (err == nil || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%+v: got %q, %v", tc, got, err)
		}
	}
}

func TestParseChecksums(t *testing.T) {
	const archive = "http://user:secret@mirror.example/pub/images/app.tar?sig=1"
	s := Settings{KubeletVersion: "v1.34.3", Flags: Flags{ImageArchives: []string{archive, "/opt/unlisted.tar"}}}
	sum, other, kubelet := strings.Repeat("ab", 32), strings.Repeat("cd", 32), s.Download(Kubelet, "arm64").Path
	clean := sum + "  " + kubelet + "\n" + sum + "  images/app.tar\n" + other + "  app.tar\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		clean, utf16,
		"\ufeff# sums\r\n\r\n" + strings.ToUpper(sum) + ` *.\` + strings.ReplaceAll(kubelet, "/", `\`) + "\r\n" + sum + " *app.tar",
		other + "  ./other/a file\n" + sum + "\t./" + kubelet + " \n" + sum + "  ./images/app.tar",
	} {
		if got, err := s.ParseChecksums([]byte(text)); err != nil || !maps.Equal(got, map[string]string{kubelet: sum, archive: sum}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"\nabc  " + kubelet: "line 2",
		"":                  "no line names the kubelet v1.34.3",
		sum + "  " + s.Download(Runc, "amd64").Path + "\n" + sum + "  " + strings.Replace(kubelet, "34", "33", 1): "no line names the kubelet v1.34.3",
	} {
		if _, err := s.ParseChecksums([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseChecksums(f *testing.F) {
	s := Settings{KubeletVersion: "v1.34.3"}
	f.Add([]byte(strings.Repeat("A", 64) + " *./" + s.Download(Kubelet, "arm64").Path + "\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		sums, err := s.ParseChecksums(text)
		if (err == nil) == (len(sums) == 0) {
			t.Errorf("got %v, %v", sums, err)
		}
		for path, sum := range sums {
			if len(sum) != 64 || strings.Trim(sum, "0123456789abcdef") != "" {
				t.Errorf("%q has the checksum %q", path, sum)
			}
		}
	})
}
