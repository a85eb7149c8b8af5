//go:build linux

// Package machine gathers what a run needs to know of the machine and of its place in the cluster. It changes nothing.
package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/kube"
	"github.com/mooring-dev/mooring/node/internal/network"
	"github.com/mooring-dev/mooring/node/internal/record"
)

// tokenCommandTimeout ends a --token-command that hangs, so that it can be tried again.
const tokenCommandTimeout = 2 * time.Minute

// ErrNotJoined means that there is no script, and the machine remembers none.
var ErrNotJoined = errors.New("this machine remembers no join: run a script from kubectl mooring bootstrap")

// Machine is this machine, and the settings that are in effect for this run.
type Machine struct {
	Root   host.Root
	Record *record.Record
	// Settings are the script's, laid over Remembered.
	Settings join.Settings
	// Remembered are those of the last run, or nil.
	Remembered *join.Settings

	Name string
	Observation
}

// Observation is what may change while a run waits.
type Observation struct {
	Network network.State
	// Addresses are the node's, or none if none can be chosen.
	Addresses []netip.Addr

	// APIError is why the API server gave no answer. Skew is how far this machine's clock is ahead of the cluster's.
	APIError error
	Skew     time.Duration
	// Joined is set if the machine has a certificate that the cluster has not refused.
	Joined bool
	// Token is the bootstrap token of a machine that has not joined. TokenError is why there is none, or why it is refused.
	Token      string
	TokenError error
	// Node is the cluster's Node of this machine's name, or nil if there is none or it could not be read.
	Node *corev1.Node
}

// Open reads the record, and combines it with the settings of a script. Without a script, the remembered settings are used.
func Open(root host.Root, script *join.Settings) (*Machine, error) {
	rec, err := record.Open(root)
	if err != nil {
		return nil, err
	}
	m := &Machine{Root: root, Record: rec}
	if m.Remembered, err = rec.Settings(script); err != nil {
		return nil, err
	}
	switch {
	case script == nil && m.Remembered == nil:
		return nil, ErrNotJoined
	case script == nil:
		m.Settings = *m.Remembered
	default:
		m.Settings = *script
		// What a failed join to another Site was given does not apply to this one.
		if m.Remembered != nil && (rec.HasCertificate() || m.Remembered.Site.Name == script.Site.Name) {
			m.keepRemembered()
		}
	}
	hostName, _ := os.Hostname() // preflight reports a name that is missing
	m.Name = cmp.Or(m.Settings.Flags.NodeName, m.JoinedName(), strings.ToLower(hostName))
	return m, nil
}

// keepRemembered lays the script's settings over those of the last run.
func (m *Machine) keepRemembered() {
	s, last := &m.Settings, m.Remembered
	s.Flags = s.Flags.Over(last.Flags, s.Forget)
	if s.UpgradeOnly {
		s.Cluster.APIServer = last.Cluster.APIServer
		if last.Site.Name == s.Site.Name {
			s.Site = last.Site
		}
	}
	// A machine that joined without the default taint does not get it later, should its Node be registered again.
	isDefault := func(taint corev1.Taint) bool { return taint.Key == api.TaintOutside }
	if m.Record.HasCertificate() && !slices.ContainsFunc(last.Site.Taints, isDefault) {
		s.Site.Taints = slices.DeleteFunc(slices.Clone(s.Site.Taints), isDefault)
	}
}

// JoinedName returns the name that the machine's certificate is for, or "".
func (m *Machine) JoinedName() string {
	if !m.Record.HasCertificate() {
		return ""
	}
	return m.Record.Get(record.NodeName)
}

// Download returns where this machine gets a component.
func (m *Machine) Download(component join.Component) join.Download {
	return m.Settings.Download(component, runtime.GOARCH)
}

// Skips reports whether a check is left out.
func (m *Machine) Skips(check join.Check) bool { return slices.Contains(m.Settings.Flags.Skip, check) }

// API returns a client with no credential.
func (m *Machine) API() kube.Client {
	return kube.Client{Server: m.Settings.APIServer(), CA: m.Settings.Cluster.CA}
}

// AsNode returns a client with the kubelet's certificate.
func (m *Machine) AsNode() kube.Client { return m.API().WithCertificate(m.Root.Path(host.ClientCert)) }

// BootID returns the ID that the kubelet reports for this boot.
func (m *Machine) BootID() string { return m.Root.Read("/proc/sys/kernel/random/boot_id") }

// WritesRuntimeConfig reports whether containerd's config is ours to write. It is if we wrote it and nobody has
// changed it, or if there is none and no pod of ours runs on containerd's defaults.
func (m *Machine) WritesRuntimeConfig(ctx context.Context) bool {
	if m.Root.Exists(containerd.ConfigFile) {
		return m.Record.Owns(containerd.ConfigFile)
	}
	unused := !m.Record.HasCertificate() || m.Record.Has(record.File, containerd.ConfigFile)
	return unused && containerd.FileInUse(ctx) == containerd.ConfigFile
}

// Observe fills in the Observation.
func (m *Machine) Observe(ctx context.Context) (err error) {
	m.Observation = Observation{Joined: m.Record.HasCertificate()}
	if m.Network, err = network.Read(ctx, m.Settings); err != nil {
		return err
	}
	m.Addresses = m.Network.Choose(m.Settings, m.Record.Address())

	var theirs time.Time
	if theirs, m.APIError = m.API().Ping(ctx); theirs.IsZero() {
		// Without the cluster's time, only a clock that is behind the script's own is known to be wrong.
		m.Skew = min(0, time.Since(m.Settings.MadeAt))
	} else {
		m.Skew = time.Since(theirs)
	}
	// Only a refusal shows that a certificate is no good. After a timeout it may be the machine's only way in.
	if m.Joined && m.readNode(ctx, m.AsNode()) == http.StatusUnauthorized {
		m.Joined = false
	}
	if m.Joined {
		return nil
	}
	if m.Token, m.TokenError = m.fetchToken(ctx); m.TokenError == nil && m.readNode(ctx, m.API().WithToken(m.Token)) == http.StatusUnauthorized {
		m.TokenError = ErrTokenRefused
	}
	return nil
}

// readNode sets Node, or APIError if the cluster gives no clear answer. It returns the status of a refusal.
func (m *Machine) readNode(ctx context.Context, client kube.Client) int {
	if m.APIError != nil {
		return 0
	}
	var err error
	m.Node, err = client.Node(ctx, m.Name)
	code := kube.Code(err)
	if code == 0 || code >= http.StatusTooManyRequests {
		m.APIError = err
	}
	return code
}

// The reasons for which a machine has no token that works. Any other TokenError may pass.
var (
	ErrNoToken        = errors.New("this machine has not joined, and there is no token")
	ErrTokenMalformed = errors.New("what was supplied is not a bootstrap token, of the form abcdef.0123456789abcdef")
	ErrTokenRefused   = errors.New("the cluster refuses the token: it has expired, was deleted, or has joined another machine")
)

func (m *Machine) fetchToken(ctx context.Context) (string, error) {
	source := m.Settings.Token
	text := source.Value
	switch {
	case source.File != "":
		content, err := os.ReadFile(m.Root.Path(source.File))
		if err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
		text = string(content)
	case source.Command != "":
		ctx, cancel := context.WithTimeout(ctx, tokenCommandTimeout)
		defer cancel()
		var err error
		if text, err = host.Run(ctx, "bash", "-c", source.Command); err != nil {
			return "", fmt.Errorf("--token-command: %w", err)
		}
	case text == "":
		return "", ErrNoToken
	}
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text) // what does not decode is malformed
	if text = strings.TrimSpace(text); !tokenForm.MatchString(text) {
		return "", ErrTokenMalformed
	}
	return text, nil
}

var tokenForm = regexp.MustCompile(bootstrapapi.BootstrapTokenPattern)
