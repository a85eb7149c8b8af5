// Package script renders the join script: a block of settings, in which every value is quoted, and fixed Bash.
package script

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
)

//go:embed *.bash
var sources embed.FS

const (
	prologue = `#!/usr/bin/env bash
# Made by kubectl mooring bootstrap. Joins this machine to a Kubernetes cluster; see --help.
[ -n "${BASH_VERSION:-}" ] || { echo 'Run this script with bash.' >&2; exit 1; }
set +ax -euo pipefail # +ax keeps the token out of the environment and of traces
shopt -s nullglob
umask 022
export LC_ALL=C PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin
unset TOKEN

# shellcheck disable=SC1003,SC1112,SC2016,SC2088 # these values are text, whatever they look like
`

	// Preflight checks that these ports are free. agentPort serves the agent's metrics.
	kubeletHealthPort, kubeletPort, agentPort = 10248, 10250, 10359
)

// Settings holds the values that are rendered into a script.
type Settings struct {
	Site       string
	SiteRanges []netip.Prefix
	// OverlappingSites maps each Site of higher rank to the ranges in which it would take the node.
	OverlappingSites map[string][]netip.Prefix

	APIServer      state.APIServer
	CA             string
	ServiceAddress netip.AddrPort
	ServiceRanges  []netip.Prefix
	ClusterDNS     []netip.Addr
	ClusterDomain  string

	// At most one of these is set.
	Token, TokenFile, TokenCommand string

	// An empty name or address is left for the machine to fill in.
	NodeName      string
	NodeIPs       []netip.Addr
	NodeInterface string
	ProviderID    string
	Labels        labels.Set
	HostLabels    labels.Set
	Taints        []corev1.Taint

	KubeletVersion string
	Mirror         string
	// Checksums maps paths under a mirror to their SHA-256. It overrides the pinned checksums.
	Checksums      map[string]string
	RegistryMirror string
	PauseImage     string
	ImageArchives  []string

	Skip   []string
	MadeAt time.Time
}

// Checks returns the IDs of the preflight checks.
func Checks() []string {
	return strings.Fields(regexp.MustCompile(`(?s)CHECKS=\((.*?)\)`).FindStringSubmatch(bashFiles("preflight"))[1])
}

// bashFiles concatenates the named .bash files.
func bashFiles(names ...string) string {
	var all strings.Builder
	for _, name := range names {
		text, _ := sources.ReadFile(name + ".bash") // the files are embedded, so this cannot fail
		all.WriteString("\n" + string(text))
	}
	return all.String()
}

// Shell returns the script.
func (s Settings) Shell() (string, error) {
	settings, err := s.assignments()
	return prologue + settings + bashFiles("machine", "preflight", "install", "join", "reset", "help", "main"), err
}

// assignments renders the settings as Bash variables.
func (s Settings) assignments() (string, error) {
	server, err := url.Parse(s.APIServer.URL)
	if err != nil {
		return "", err
	}
	port := cmp.Or(server.Port(), "443")
	named := *server
	named.Host = net.JoinHostPort(cmp.Or(s.APIServer.TLSServerName, server.Hostname()), port)
	kubeletConfig, err := s.kubeletConfig()
	if err != nil {
		return "", err
	}
	labelPatch, err := json.Marshal(map[string]map[string]labels.Set{"metadata": {"labels": s.Labels}})
	if err != nil {
		return "", err
	}
	var overlaps []string
	for _, site := range slices.Sorted(maps.Keys(s.OverlappingSites)) {
		for _, r := range s.OverlappingSites[site] {
			overlaps = append(overlaps, site+"="+r.String())
		}
	}
	var hostLabels strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s.HostLabels)) {
		fmt.Fprintf(&hostLabels, "%s=%s\n", key, s.HostLabels[key])
	}
	registryHosts := ""
	if s.RegistryMirror != "" {
		registryHosts = fmt.Sprintf("[host.%q]\n  capabilities = [\"pull\", \"resolve\"]\n", s.RegistryMirror)
	}

	var out variables
	out.WriteString("{\n")
	out.text("CA", strings.TrimSpace(s.CA))
	out.text("SITE", s.Site)
	out.list("SITE_RANGES", toStrings(s.SiteRanges))
	out.list("OVERLAPPING_SITES", overlaps)
	out.text("API_URL", s.APIServer.URL)
	out.text("API_HOST", server.Hostname())
	out.text("API_ADDRESS", net.JoinHostPort(server.Hostname(), port))
	out.text("API_TLS_NAME", s.APIServer.TLSServerName)
	out.text("API_NAMED_URL", named.String())
	out.text("SERVICE_IP", s.ServiceAddress.Addr().String())
	out.text("SERVICE_ADDRESS", s.ServiceAddress.String())
	out.list("SERVICE_RANGES", toStrings(s.ServiceRanges))
	out.text("TOKEN", s.Token)
	out.text("TOKEN_FILE", s.TokenFile)
	out.text("TOKEN_COMMAND", s.TokenCommand)
	out.text("NODE_NAME", s.NodeName)
	out.text("NODE_IP", strings.Join(toStrings(s.NodeIPs), ","))
	out.text("NODE_INTERFACE", s.NodeInterface)
	out.text("NODE_LABELS", s.Labels.String())
	out.text("LABEL_PATCH", string(labelPatch))
	out.text("HOST_LABELS", hostLabels.String())
	out.text("KUBELET_VERSION", s.KubeletVersion)
	out.text("KUBELET_CONFIG", kubeletConfig)
	out.text("MIRROR", s.Mirror)
	out.table("DOWNLOADS", Downloads(s.KubeletVersion))
	out.table("CHECKSUMS", s.checksums())
	out.text("REGISTRY_HOSTS", registryHosts)
	out.text("PAUSE_IMAGE", s.PauseImage)
	out.list("IMAGE_ARCHIVES", s.ImageArchives)
	out.list("PORTS", strings.Fields(fmt.Sprintln(kubeletHealthPort, kubeletPort, api.ManagedMetricsPort, api.ManagedHealthPort, agentPort)))
	out.text("SKIP", strings.Join(s.Skip, ","))
	out.text("MADE_AT", strconv.FormatInt(s.MadeAt.Unix(), 10))
	out.WriteString("}\n")
	if strings.ContainsRune(out.String(), 0) {
		return "", errors.New("a value holds a NUL character, which no shell can")
	}
	return out.String(), nil
}

// variables writes Bash assignments.
type variables struct{ strings.Builder }

func (v *variables) text(name, value string) { fmt.Fprintf(v, "  %s=%s\n", name, quote(value)) }

func (v *variables) list(name string, values []string) {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	fmt.Fprintf(v, "  %s=(%s)\n", name, strings.Join(quoted, " "))
}

func (v *variables) table(name string, values map[string]string) {
	fmt.Fprintf(v, "  declare -A %s=(\n", name)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(v, "    [%s]=%s\n", quote(key), quote(values[key]))
	}
	v.WriteString("  )\n")
}

// quote returns text as a Bash word in single quotes, between which no character is special.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func toStrings[T fmt.Stringer](values []T) []string {
	out := make([]string, len(values))
	for i, value := range values {
		out[i] = value.String()
	}
	return out
}
