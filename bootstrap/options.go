package bootstrap

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/bootstrap/internal/identity"
)

// Format is what [Generate] returns.
type Format string

// The formats.
const (
	// FormatScript is a Bash script that carries mooring-node, and the default.
	FormatScript Format = "script"
	// FormatCloudInit is user data that downloads mooring-node and runs it.
	FormatCloudInit Format = "cloud-init"
	// FormatKubeletArgs is only the kubelet's flags for labels and taints. It writes nothing to the cluster.
	FormatKubeletArgs Format = "kubelet-args"
	// FormatToken is only a new token, for scripts that get theirs at boot.
	FormatToken Format = "token"
	// FormatPrograms is a tar archive of mooring-node, to unpack in a mirror. It needs no cluster.
	FormatPrograms Format = "programs"
)

// Formats lists the formats.
var Formats = []Format{FormatScript, FormatCloudInit, FormatKubeletArgs, FormatToken, FormatPrograms}

// DefaultTTL is how long a token lasts unless [Options.TTL] says otherwise.
const DefaultTTL = time.Hour

// minimumTTL leaves Generate enough time to test the token before it expires.
const minimumTTL = 10 * time.Second

var (
	imageReference = regexp.MustCompile(`^[a-zA-Z0-9][-a-zA-Z0-9._:/@]*$`)
	interfaceName  = regexp.MustCompile(`^[^/\s]{1,15}$`)
)

// Options holds the flags of kubectl mooring bootstrap. Errors refer to a field by its flag. Only Site is required.
type Options struct {
	Site   string
	Format Format
	// Namespace is the one in which Mooring runs. Empty means the default.
	Namespace string
	// PendingSites count as if they had been applied, so that machines can join before Mooring is installed.
	PendingSites []v1alpha1.Site

	// Each of these overrides the value that would be read from the cluster.
	APIServer      string
	ClusterDNS     []string
	ClusterDomain  string
	KubeletVersion string

	TTL time.Duration
	// With TokenFile or TokenCommand the machine fetches its token, and the output holds none.
	// NoToken is for upgrading or resetting a machine that has already joined.
	TokenFile    string
	TokenCommand string
	NoToken      bool

	// Labels and HostLabels are KEY=VALUE, and Taints KEY[=VALUE]:EFFECT.
	Labels     []string
	HostLabels []string
	Taints     []string
	// Gate adds a taint that keeps workloads off the node until its Services work. Nil means true, or on a
	// machine that has joined, what it joined with.
	Gate          *bool
	NodeName      string
	NodeIPs       []string
	NodeInterface string
	ProviderID    string

	// Mirror is a URL, or a folder on the machine, that holds the downloads under their upstream host and path.
	Mirror string
	// Checksums is what sha256sum prints in the mirror's root. It overrides the pinned checksums.
	Checksums      []byte
	RegistryMirror string
	PauseImage     string
	// ImageArchives are URLs, or paths on the machine.
	ImageArchives []string

	// Skip names preflight checks to leave out.
	Skip []string
	// Forget names flags whose values a joined machine should no longer remember.
	Forget []string

	// Arch, unless it is empty, is the one architecture for which a script carries the program.
	Arch string
	// Programs holds mooring-node, as ARCH.gz. Nil means the copies that are embedded.
	Programs fs.FS
}

// settings validates the options as far as possible without a cluster, and reports all errors at once.
func (o Options) settings() (join.Settings, error) {
	s := join.Flags{
		ClusterDomain: strings.TrimSuffix(o.ClusterDomain, "."), Gate: o.Gate,
		NodeName: o.NodeName, NodeInterface: o.NodeInterface, ProviderID: o.ProviderID,
		Mirror: strings.TrimSuffix(strings.TrimPrefix(o.Mirror, "file://"), "/"), RegistryMirror: o.RegistryMirror, PauseImage: o.PauseImage,
		ImageArchives: o.ImageArchives,
	}
	var problems []error
	report := func(flag string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	require := func(flag string, ok bool, format string, args ...any) {
		if !ok {
			report(flag, fmt.Errorf(format, args...))
		}
	}

	require("site", o.Site != "", "name the Site that the machine is to join")
	require("format", slices.Contains(Formats, o.Format), "%q is none of %v", o.Format, Formats)
	require("ttl", o.TTL >= minimumTTL, "a token must last at least %s", minimumTTL)
	require("token-file", o.TokenFile == "" || o.TokenCommand == "" && !o.NoToken, "give only one of --token-file, --token-command and --no-token")
	require("token-command", o.TokenCommand == "" || !o.NoToken, "it cannot go with --no-token")
	require("format", o.Format != FormatToken || o.embedsToken(), "token cannot go with --token-file, --token-command or --no-token")
	require("token-file", o.TokenFile == "" || o.TokenFile[0] == '/', "%q is not an absolute path on the machine", o.TokenFile)

	var err error
	s.Labels, err = identity.ParseLabels(o.Labels)
	report("label", err)
	s.HostLabels, err = identity.ParseLabels(o.HostLabels)
	report("host-label", err)
	s.Taints, err = identity.ParseTaints(o.Taints)
	report("taint", err)

	// The kubelet copies the name into a label, so the length limit of a label value applies.
	require("node-name", o.NodeName == "" || isDNSName(o.NodeName) && len(o.NodeName) <= validation.LabelValueMaxLength,
		"%q is not a lower-case DNS name of at most 63 characters", o.NodeName)
	s.NodeIPs, err = parseAddresses(o.NodeIPs)
	report("node-ip", err)
	require("node-ip", len(s.NodeIPs) < 2 || len(s.NodeIPs) == 2 && s.NodeIPs[0].Is4() != s.NodeIPs[1].Is4(), "give one address, or one of each IP family")
	require("node-interface", o.NodeInterface == "" || len(o.NodeIPs) == 0, "it cannot go with --node-ip")
	require("node-interface", o.NodeInterface == "" || interfaceName.MatchString(o.NodeInterface), "%q is not the name of an interface", o.NodeInterface)

	if o.APIServer != "" {
		s.APIServer, err = state.NewAPIServer(o.APIServer, state.SourceFlag)
		report("api-server", err)
	}
	s.ClusterDNS, err = parseAddresses(o.ClusterDNS)
	report("cluster-dns", err)
	require("cluster-domain", o.ClusterDomain == "" || isDNSName(s.ClusterDomain), "%q is not a DNS name", o.ClusterDomain)

	const notURLOrPath = "%q is neither an http(s) URL nor an absolute path on the machine"
	require("mirror", o.Mirror == "" || isURLOrPath(s.Mirror), notURLOrPath, join.RedactURL(o.Mirror))
	for _, archive := range o.ImageArchives {
		require("image-archive", isURLOrPath(archive), notURLOrPath, join.RedactURL(archive))
	}
	require("registry-mirror", o.RegistryMirror == "" || isURL(o.RegistryMirror), "%q is not a URL such as https://registry.example:5000", o.RegistryMirror)
	require("pause-image", o.PauseImage == "" || imageReference.MatchString(o.PauseImage), "%q is not the name of an image", o.PauseImage)
	s.Skip, err = join.ParseChecks(o.Skip)
	report("skip", err)
	var forget []string
	for _, name := range o.Forget {
		name = strings.TrimLeft(strings.TrimSpace(name), "-")
		require("forget", slices.Contains(join.FlagNames(), name), "%q is none of the flags that a machine remembers, %v", name, join.FlagNames())
		forget = append(forget, name)
	}
	return join.Settings{
		MadeAt: time.Now().UTC().Truncate(time.Second), Site: join.Site{Name: o.Site}, Flags: s, Forget: forget,
		Token: join.Token{File: o.TokenFile, Command: o.TokenCommand},
	}, errors.Join(problems...)
}

func (o Options) embedsToken() bool { return o.TokenFile == "" && o.TokenCommand == "" && !o.NoToken }

func parseAddresses(texts []string) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for _, text := range texts {
		address, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil || address.Zone() != "" {
			return nil, fmt.Errorf("%q is not an IP address", text)
		}
		addresses = append(addresses, address.Unmap())
	}
	return addresses, nil
}

func isDNSName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func isURLOrPath(text string) bool {
	return strings.HasPrefix(text, "/") && !strings.ContainsRune(text, 0) || isURL(text)
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}
