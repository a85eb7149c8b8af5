package facts_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mooring-dev/mooring/api/facts"
)

const version1 = `{"version": 1, "bootID": "b", "later": {"field": [1]},
 "cloud": {"provider": "aws", "evidence": "sys_vendor=Amazon EC2", "region": "", "zone": "", "instanceType": "m5.large"},
 "proxies": [{"name": "kube-proxy", "mode": "iptables", "backend": "nft", "state": "live", "managed": false}],
 "labels": {"example.com/rack": "r7"},
 "warnings": [{"source": "labels", "message": "\"[[[[[[[[[[[[[[[[[[[["}]}`

func TestVersion1IsReadWhole(t *testing.T) {
	want := &facts.Facts{
		Version: 1, BootID: "b",
		Cloud:    &facts.Cloud{Provider: facts.AWS, Evidence: "sys_vendor=Amazon EC2", InstanceType: "m5.large"},
		Proxies:  []facts.Proxy{{Name: facts.KubeProxy, Mode: facts.ModeIPTables, Backend: facts.BackendNFT, State: facts.Live}},
		Labels:   map[string]string{"example.com/rack": "r7"},
		Warnings: []facts.Warning{{Source: facts.SourceLabels, Message: `"[[[[[[[[[[[[[[[[[[[[`}},
	}
	got, err := facts.Parse(version1)
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(facts.Overlap{}, netip.Addr{})); diff != "" || err != nil {
		t.Errorf("error %v, diff:\n%s", err, diff)
	}
}

func TestUnknownAndEmptyStayApart(t *testing.T) {
	const unknown, empty = `{"version":1,"bootID":"b"}`, `{"version":1,"bootID":"b","proxies":[],"labels":{}}`
	for document, want := range map[string]string{
		unknown: unknown,
		empty:   empty,
		`{"version":1,"bootID":"b","cloud":null,"proxies":null,"labels":null}`:    unknown,
		`{"version":1,"bootID":"b","proxies":[{"state":"live"},{"state":"new"}]}`: unknown,
	} {
		if got, err := facts.Parse(document); err != nil || got.Encode() != want {
			t.Errorf("%s: got %+v, error %v; want %s", document, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for document, want := range map[string]string{
		`{"version":1,"bootID":"` + strings.Repeat("b", facts.MaxBytes) + `"}`:                           "over the limit",
		`{"version":1,"bootID":"b","x":` + strings.Repeat("[", 15000) + strings.Repeat("]", 15000) + `}`: "max depth",
		`{"version":2,"bootID":"b","proxies":7}`:                                                         "of version 2",
		`{"version":1,"bootID":"b","proxies":7}`:                                                         "malformed",
		`{"version":1`:                                                                                   "malformed",
		`{"version":1}`:                                                                                  "no bootID",
		`null`:                                                                                           "no version",
	} {
		if _, err := facts.Parse(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got error %v, want one with %q", document, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(version1)
	f.Fuzz(func(t *testing.T, document string) {
		first, err := facts.Parse(document)
		if err != nil || len(first.Encode()) > facts.MaxBytes {
			return
		}
		if second, err := facts.Parse(first.Encode()); err != nil || second.Encode() != first.Encode() {
			t.Errorf("%s reads back as %+v, error %v", first.Encode(), second, err)
		}
	})
}
