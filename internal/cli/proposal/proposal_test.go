package proposal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/manifests"
)

const (
	head = "apiVersion: mooring.dev/v1alpha1\nkind: Site\nmetadata: {name: a}\n"
	site = head + "spec:\n  nodeCIDRs: [10.0.0.0/8]\n"
	flow = `{"apiVersion": "mooring.dev/v1alpha1", "kind": "Site", "metadata": {"name": "a"}, "spec": {"nodeCIDRs": ["10.0.0.0/8"]}}`

	bare      = "roleMode: add\n"
	configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: mooring-config}\ndata: {config.yaml: 'roleMode: add'}\n"
)

func TestFormsOfTheSameInput(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(site + "---\n" + bare)
	if err != nil {
		t.Fatal(err)
	}
	for name, input := range map[string]string{
		"documents":           "---\n# a comment\n---\n" + site + "--- # next\n" + configMap + "---\n",
		"a bare config":       bare + "---\n" + site,
		"Windows":             "\ufeff" + strings.ReplaceAll(site+"---\n"+bare, "\n", "\r\n"),
		"carriage returns":    strings.ReplaceAll(site+"---\n"+bare, "\n", "\r"),
		"a JSON stream":       flow + "\n" + `{"roleMode": "add"}`,
		"UTF-16":              utf16,
		"JSON":                flow + "\n---\n" + bare,
		"a List":              "apiVersion: v1\nkind: List\nitems: [" + flow + "]\n---\n" + bare,
		"as kubectl gets it":  site + "status: {nodes: 3}\n---\n" + bare,
		"keys with no value":  site + "  kubeProxy:\n  nodeSelector:\n---\n" + bare,
		"among other objects": manifests.Install() + "\n---\n" + site + "---\n" + configMap,
	} {
		got, _, err := Read([]string{"-"}, strings.NewReader(input))
		if err != nil || len(got.Sites) != 1 || got.Sites[0].Spec.NodeCIDRs[0] != "10.0.0.0/8" || got.Config == nil ||
			!strings.Contains(got.Config.Data[config.Key], "add") {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for input, want := range map[string]string{
		"":              "holds no Site",
		"# a comment\n": "holds no Site",
		"- a\n":         "is not a manifest",
		strings.Replace(configMap, "mooring-config", "other", 1): "no ConfigMap named mooring-config",
		site + "---\n" + site:                                 "Site a is given twice",
		bare + "---\n" + configMap:                            "the config is given twice",
		site + "---\na: b: c\n":                               "line 7",
		site + "...\n" + bare:                                 "line",
		flow + "\n" + bare:                                    "line",
		site + "---\nrols: []\n":                              "line 7: rols",
		site + "  nodeCIDRs: []\n":                            `"nodeCIDRs" already set`,
		site + "  podCidrs: [10.1.0.0/16]\n":                  `unknown field "spec.podCidrs"`,
		site + "  kubeProxy: {mode: ipvs}\n":                  "spec.kubeProxy.mode should be one of [iptables nftables]",
		site + "  kubeProxy: {healthPort: 10249}\n":           "metrics port",
		site + "  nodeSelector: {}\n":                         "would match every node",
		site + "  nodeSelector: {matchLabels: {a: true}}\n":   "spec.nodeSelector.matchLabels.a must be of type string",
		head + "spec: {nodeCIDRs: [10.0.0.0/33]}":             "not an address range",
		strings.Replace(site, "name: a", "name: A.b", 1):      "metadata.name",
		strings.Replace(site, "v1alpha1", "v1", 1):            "write apiVersion: mooring.dev/v1alpha1",
		strings.Replace(site, "kind: Site\n", "", 1):          "lacks apiVersion or kind",
		strings.Replace(configMap, "'roleMode: add'", "1", 1): "put the value in quotes",
	} {
		if _, _, err := Read([]string{"-"}, strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "standard input") {
			t.Errorf("%q: got %v, want %q", input, err, want)
		}
	}
}

func TestSyntaxErrorsQuoteTheLine(t *testing.T) {
	// The arrow marks the offending line.
	for name, marked := range map[string]string{
		"the first line":         "→\t" + site,
		"a tab":                  head + "spec:\n→\tnodeCIDRs: []\n",
		"a no-break space":       "→apiVersion:\u00a0v1\nkind: List\n",
		"a later document":       "---\n---\n# a\n\n---\n" + site + "--- # b\n---\nroles:\n  - name: a\n→ b: c\n",
		"a repeated key":         bare + "---\n" + site + "→spec:\n  priority: 1\n",
		"text after ---":         site + "→--- roleMode: add\n",
		"text after ...":         site + "...\n→" + bare,
		"no --- after JSON":      flow + "\n→" + bare,
		"a template":             bare + "---\n" + site + "→  priority: {{ .Values.priority }}\n  podCIDRs: []\n",
		"the second JSON object": "{}\n{\n→\"a\": [}\n",
		"the third JSON object":  "{}\n{}\n{\n→\"a\" 1\n}\n",
	} {
		before, after, _ := strings.Cut(marked, "→")
		line, _, _ := strings.Cut(after, "\n")
		number, quoted := fmt.Sprintf("standard input: line %d: ", 1+strings.Count(before, "\n")), fmt.Sprintf(", in %q;", line)
		windows := strings.ReplaceAll(before+after, "\n", "\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		for _, input := range []string{before + after, windows, utf16} {
			_, _, err := Read([]string{"-"}, strings.NewReader(input))
			if got := fmt.Sprint(err); !strings.HasPrefix(got, number) || !strings.Contains(got, quoted) {
				t.Errorf("%s: got %v, want %s...%s", name, err, number, quoted)
			}
		}
	}
}

func TestABareConfigKeepsItsValuesAsTyped(t *testing.T) {
	const rule = "roles: [{name: a, selector: {matchLabels: {version: 1.10}}}]\n"
	got, _, err := Read([]string{"-"}, strings.NewReader(site+"---\n"+rule))
	if err != nil || !strings.Contains(got.Config.Data[config.Key], rule) {
		t.Errorf("got %+v, %v", got.Config, err)
	}
}

func BenchmarkTenThousandDocuments(b *testing.B) {
	var text strings.Builder
	for i := range 10_000 {
		text.WriteString(strings.Replace(site, "name: a", fmt.Sprint("name: a", i), 1) + "---\n")
	}
	for b.Loop() {
		if got, _, err := Read([]string{"-"}, strings.NewReader(text.String())); err != nil || len(got.Sites) != 10_000 {
			b.Fatalf("got %d Sites, %v", len(got.Sites), err)
		}
	}
}

func TestAFolderGivesItsManifests(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"a.yml": site, "config.yaml": bare, "README.md": "a: b: c",
		"kustomization.yaml": "resources: [a.yml]\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, _, err := Read([]string{dir}, nil); err != nil || len(got.Sites) != 1 || got.Config == nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("roles: []\r\n---\r\n{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: a}, spec: {nodeCIDRs: [10.0.0.0/8]}}")
	f.Add(`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod"}]} {}`)
	f.Fuzz(func(t *testing.T, text string) {
		proposed, _, err := Read([]string{"-"}, strings.NewReader(text))
		names := map[string]bool{"": true}
		for _, site := range proposed.Sites {
			if err == nil && names[site.Name] {
				t.Errorf("a Site's name is empty or repeated: %q", site.Name)
			}
			names[site.Name] = true
		}
	})
}
