package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/state"
)

const full = `roles:
  - fromLabel: nodeGroup
    allow: [gpu, worker]
  - name: edge
    selector: {matchLabels: {mooring.dev/cloud: none, os: 1.10, spot: no}}
roleMode: replace
protectedRoles: []
syncLabels:
  - regexp: '^example\.com/'
apiServer: https://api.example:443
kubeProxy: {enabled: false, mode: nftables, imageRepository: mirror.example/k8s, takeoverDelay: 30s}
checks:
  dns: false
  otherNode: false
  services: [{namespace: shop, name: cart, port: 80}]
`

func load(text string) (config.Config, []string, error) {
	return config.Load(map[string]string{config.Key: text}, state.Settings{})
}

func TestEveryKeyIsReadHoweverTheFileWasSaved(t *testing.T) {
	want := config.Config{
		Roles: []config.RoleRule{
			{FromLabel: "nodeGroup", Allow: []string{"gpu", "worker"}},
			{Name: "edge", Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"mooring.dev/cloud": "none", "os": "1.10", "spot": "no"}}},
		},
		RoleMode:       config.RoleModeReplace,
		ProtectedRoles: []string{},
		SyncLabels:     []config.SyncRule{{Regexp: `^example\.com/`}},
		APIServer:      "https://api.example:443",
		KubeProxy: config.KubeProxy{
			Mode: "nftables", ImageRepository: "mirror.example/k8s", TakeoverDelay: metav1.Duration{Duration: 30 * time.Second},
		},
		Checks: config.Checks{Services: []state.Service{{Namespace: "shop", Name: "cart", Port: 80}}},
	}
	for name, text := range map[string]string{
		"clean":   full,
		"windows": "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"),
		"markers": "---\n" + full + "---\n",
		"encoded": want.Encode(),
	} {
		got, warnings, err := load(text)
		if diff := cmp.Diff(want, got); diff != "" || err != nil || warnings != nil {
			t.Errorf("%s: error %v, warnings %v, diff:\n%s", name, err, warnings, diff)
		}
	}
}

func TestWhatIsNotSetKeepsItsDefault(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "{}", "roles:\nprotectedRoles:\nkubeProxy: {mode: iptables}\n"} {
		got, _, err := load(text)
		if diff := cmp.Diff(config.Default(), got); diff != "" || err != nil {
			t.Errorf("%q: error %v, diff:\n%s", text, err, diff)
		}
	}
}

func TestErrorsNameThePlaceAndTheRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"\nrolemode: add":                                `line 2: rolemode: unknown key; did you mean "roleMode"?`,
		"roles:\n- fromLable: a":                         `line 2: roles[0].fromLable: unknown key; did you mean "fromLabel"?`,
		"kubeProxy: {colour: red}":                       "use one of enabled, image, imageRepository, mode, takeoverDelay",
		"roles: gpu":                                     `line 1: roles: found "gpu"; write a list`,
		"syncLabels: ['^a']":                             `syncLabels[0]: found "^a"; write keys and values`,
		"syncLabels:\n- regexp: [a-z]":                   "line 2: syncLabels[0].regexp: found a list; write text, in quotes",
		"syncLabels: [{}]":                               "set regexp",
		"kubeProxy:\n  enabled: maybe":                   `line 2: kubeProxy.enabled: found "maybe"; write true or false`,
		"kubeProxy: {takeoverDelay: 120}":                "such as 90s or 2m",
		"kubeProxy: {takeoverDelay: -1s}":                "such as 90s or 2m",
		"kubeProxy: {mode: nftable}":                     `did you mean "nftables"?`,
		"kubeProxy: {image: 'a b'}":                      "is not an image",
		"kubeProxy: {imageRepository: a.b/kube-proxy:1}": "with no tag",
		"roleMode: add\nroleMode: sync":                  "line 2: roleMode: this key is set twice",
		"roleMode: Sync":                                 `did you mean "sync"?`,
		"roles:\n\t- name: a":                            `not valid YAML: line 2: found character that cannot start any token, in "\t- name: a"`,
		"kubeProxy:\n\u00a0\u00a0mode: nftables":         `line 2: "\u00a0\u00a0mode": unknown key`,
		"roleMode: add\n---\nroles: []":                  "line 2: a second YAML document",
		"- a":                                            "line 1: found a list",
		"roles: [{name: a}]":                             "add a selector",
		"roles:\n-\n":                                    "roles[0]: set either fromLabel",
		"roles: [{name: a/b, selector: {}}]":             `roles[0].name: "a/b" cannot name a role`,
		"roles: [{name: a, selector: {where: x}}]":       "use one of matchExpressions, matchLabels",
		"roles: [{fromLabel: 'a b'}]":                    "is not a label key",
		"apiServer: api.example:443":                     "write https://HOST",
		"apiServer: http://api.example":                  "write https://HOST",
		"checks: {services: [{name: a}]}":                "set the Service's namespace",
		"checks: {services: [{port: 80.5}]}":             "a whole number",
		"logLevel: loud":                                 "use debug, info, warn or error",
	} {
		if _, _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want one with %q", text, err, want)
		}
	}
}

func TestAMisnamedKeyIsNotAnEmptyConfig(t *testing.T) {
	_, _, err := config.Load(map[string]string{"config.yml": full}, state.Settings{})
	if err == nil || !strings.Contains(err.Error(), `did you mean "config.yaml"?`) {
		t.Errorf("got error %v", err)
	}
}

func TestAnInvalidRegexpIsOnlyAWarning(t *testing.T) {
	got, warnings, err := load("syncLabels:\n- regexp: a\n- regexp: '('\n")
	if err != nil || len(got.SyncLabels) != 2 || len(warnings) != 1 || !strings.Contains(warnings[0], "line 3: syncLabels[1].regexp") {
		t.Errorf("got %v, warnings %q, error %v", got.SyncLabels, warnings, err)
	}
}

func TestRolesetterSettings(t *testing.T) {
	type data = map[string]string
	for name, tc := range map[string]struct {
		data     data
		settings state.Settings
		rule     config.RoleRule
		mode     config.RoleMode
	}{
		"environment":          {nil, state.Settings{RoleLabel: "a"}, config.RoleRule{FromLabel: "a"}, config.RoleModeAdd},
		"environment, replace": {nil, state.Settings{RoleLabel: "a", RoleReplace: true}, config.RoleRule{FromLabel: "a"}, config.RoleModeReplace},
		"keys":                 {data{"roleLabel": "a\n", "roleReplace": " YES "}, state.Settings{}, config.RoleRule{FromLabel: "a"}, config.RoleModeReplace},
		"keys beat the environment": {
			data{"roleLabel": "a", "roleReplace": "on"}, state.Settings{RoleLabel: "b", RoleReplace: true},
			config.RoleRule{FromLabel: "a"}, config.RoleModeAdd,
		},
		"config.yaml beats both": {
			data{"roleLabel": "a", config.Key: "roleMode: sync\nroles: [{fromLabel: a, allow: [x]}]"}, state.Settings{},
			config.RoleRule{FromLabel: "a", Allow: []string{"x"}}, config.RoleModeSync,
		},
	} {
		got, _, err := config.Load(tc.data, tc.settings)
		if diff := cmp.Diff([]config.RoleRule{tc.rule}, got.Roles); diff != "" || err != nil || got.RoleMode != tc.mode {
			t.Errorf("%s: error %v, mode %s, diff:\n%s", name, err, got.RoleMode, diff)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(full)
	f.Add("roles: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		first, _, err := load(text)
		if err != nil {
			return
		}
		second, _, err := load(first.Encode())
		if err != nil || second.RoleMode != first.RoleMode || len(second.Roles) != len(first.Roles) {
			t.Errorf("the encoded config reads back as %+v, error %v:\n%s", second, err, first.Encode())
		}
	})
}

func TestLoadKnownLeavesOutOnlyWhatItCannotUse(t *testing.T) {
	for later, known := range map[string]string{
		"{later: 1, kubeProxy: {later: [a], mode: nftables}}":                   "kubeProxy: {mode: nftables}",
		"{roleMode: later, kubeProxy: {enabled: {later: a}, mode: nftables}}":   "kubeProxy: {mode: nftables}",
		"roles: [{later: a}, {fromLabel: b, later: c}]":                         "roles: [{fromLabel: b}]",
		"roles: [{name: a, selector: {later: b}}, {fromLabel: c}]":              "roles: [{fromLabel: c}]",
		"roles: [{fromLabel: a, allow: {later: b}}, {fromLabel: c}]":            "roles: [{fromLabel: c}]",
		"checks: {services: [{namespace: a, name: b, port: http}, {later: c}]}": "checks: {services: []}",
		"roleMode: add\n---\nlater: a":                                          "",
	} {
		want, _, err := load(known)
		got, warnings := config.LoadKnown(map[string]string{config.Key: later}, state.Settings{})
		if diff := cmp.Diff(want, got); diff != "" || err != nil || len(warnings) == 0 {
			t.Errorf("%s: error %v, warnings %q, diff:\n%s", later, err, warnings, diff)
		}
	}
}
