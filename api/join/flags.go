package join

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
)

// Gate is the taint that keeps workloads off a new node until its Services work.
var Gate = corev1.Taint{Key: api.TaintServicesNotReady, Effect: corev1.TaintEffectNoSchedule}

// Flags holds the flags of kubectl mooring bootstrap that a machine remembers, each under the flag's own name.
// An empty value means that the flag was not given.
type Flags struct {
	Labels        map[string]string `json:"label,omitempty"`
	Taints        []corev1.Taint    `json:"taint,omitempty"`
	Gate          *bool             `json:"gate,omitempty"`
	HostLabels    map[string]string `json:"host-label,omitempty"`
	NodeName      string            `json:"node-name,omitempty"`
	NodeIPs       []netip.Addr      `json:"node-ip,omitempty"`
	NodeInterface string            `json:"node-interface,omitempty"`
	ProviderID    string            `json:"provider-id,omitempty"`

	APIServer     state.APIServer `json:"api-server,omitzero"`
	ClusterDNS    []netip.Addr    `json:"cluster-dns,omitempty"`
	ClusterDomain string          `json:"cluster-domain,omitempty"`

	Mirror string `json:"mirror,omitempty"`
	// Checksums maps a path under the mirror, or one of ImageArchives, to its SHA-256. It overrides the pinned checksums.
	Checksums      map[string]string `json:"checksums,omitempty"`
	RegistryMirror string            `json:"registry-mirror,omitempty"`
	PauseImage     string            `json:"pause-image,omitempty"`
	ImageArchives  []string          `json:"image-archive,omitempty"`

	Skip []Check `json:"skip,omitempty"`
}

// FlagNames returns the names of the flags that a machine remembers.
func FlagNames() []string {
	var names []string
	for field := range reflect.TypeFor[Flags]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}

// Over returns the remembered flags, less those in forget, with f laid over them. Labels, taints, checksums and
// skipped checks are merged by key. Any other flag that was given replaces its remembered value.
func (f Flags) Over(remembered Flags, forget []string) Flags {
	if len(f.NodeIPs) > 0 || f.NodeInterface != "" { // these two exclude each other
		forget = slices.Concat(forget, []string{"node-ip", "node-interface"})
	}
	kept := remembered.byName()
	maps.DeleteFunc(kept, func(name string, _ json.RawMessage) bool { return slices.Contains(forget, name) })
	var merged Flags
	merged.fill(kept)
	taints, skip := mergeTaints(merged.Taints, f.Taints), slices.Concat(merged.Skip, f.Skip)
	slices.Sort(skip)

	// Decoding into a filled struct merges its maps, and leaves alone what the document lacks.
	// It would also merge the fields of the API address and of each taint, so those are cleared first.
	if f.APIServer.URL != "" {
		merged.APIServer = state.APIServer{}
	}
	merged.Taints = nil
	merged.fill(f.byName())
	merged.Taints, merged.Skip = taints, slices.Compact(skip)
	return merged
}

// Changes describes how f differs from before, one flag to a line.
func (f Flags) Changes(before Flags) []string {
	before, f = before.Redacted(), f.Redacted()
	before.Checksums, f.Checksums = nil, nil // they follow the versions, whose change is shown instead
	was, is := before.byName(), f.byName()
	var changes []string
	for _, name := range FlagNames() {
		if from, to := orNone(was[name]), orNone(is[name]); from != to {
			changes = append(changes, fmt.Sprintf("--%s: %s -> %s", name, from, to))
		}
	}
	return changes
}

// Redacted returns the flags without the credentials that their URLs may hold.
func (f Flags) Redacted() Flags {
	f.Mirror, f.RegistryMirror = RedactURL(f.Mirror), RedactURL(f.RegistryMirror)
	archives, sums := f.ImageArchives, f.Checksums
	f.ImageArchives, f.Checksums = nil, map[string]string{}
	for _, archive := range archives {
		f.ImageArchives = append(f.ImageArchives, RedactURL(archive))
	}
	for name, sum := range sums {
		f.Checksums[RedactURL(name)] = sum
	}
	return f
}

// RedactURL removes the user, the password and the query, which in a signed URL is a credential too.
func RedactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return text
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}

func orNone(value json.RawMessage) string {
	if value == nil {
		return "none"
	}
	return string(value)
}

// byName and fill convert between Flags and its own JSON, which cannot fail.
func (f Flags) byName() (values map[string]json.RawMessage) {
	document, _ := json.Marshal(f)
	_ = json.Unmarshal(document, &values)
	return values
}

func (f *Flags) fill(values map[string]json.RawMessage) {
	document, _ := json.Marshal(values)
	_ = json.Unmarshal(document, f)
}

// mergeTaints adds taints, and replaces those of the same key and effect, of which a Node may have only one.
func mergeTaints(old, added []corev1.Taint) []corev1.Taint {
	kept := slices.DeleteFunc(slices.Clone(old), func(taint corev1.Taint) bool {
		return slices.ContainsFunc(added, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	})
	return append(kept, added...)
}
