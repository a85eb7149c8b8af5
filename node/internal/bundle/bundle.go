//go:build linux

// Package bundle collects a machine's side of a support ticket. It reads no key, token, user data or workload's log.
package bundle

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/preflight"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const (
	// maxFile is how much of the end of each file is taken.
	maxFile        = 2 << 20
	commandTimeout = 30 * time.Second
)

// files are copied if they exist. The logs are those of Mooring's own pods, and of any kube-proxy.
var files = []string{
	record.Ledger, host.KubeletConfig, "/etc/kubernetes/kubelet.conf.d/*.conf", host.KubeletDropIn, host.RunDir + "/kubelet.env", host.HostLabels,
	host.ResolvConf, "/etc/os-release", "/proc/version", "/proc/cmdline", "/proc/swaps", "/proc/modules",
	"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/bridge/bridge-nf-call-iptables",
	"/proc/sys/net/netfilter/nf_conntrack_count", "/proc/sys/net/netfilter/nf_conntrack_max",
	"/var/log/pods/*_mooring-*/*/*.log", "/var/log/pods/kube-system_kube-proxy-*/*/*.log",
}

var commands = map[string][]string{
	"journal-kubelet.txt":      journal(host.KubeletUnit),
	"journal-containerd.txt":   journal(host.ContainerdUnit),
	"journal-mooring-node.txt": journal(host.WatchUnit),
	"units.txt":                {"systemctl", "show", "--property=Id,ActiveState,SubState,UnitFileState,NRestarts", "kubelet", "containerd", "mooring-node"},
	"containerd-version.txt":   {"containerd", "--version"},
	"runc-version.txt":         {"runc", "--version"},
	"tasks.txt":                {"ctr", "--namespace", "k8s.io", "tasks", "list"},
	"disks.txt":                {"df", "-h", "/", "/var/lib"},
	"iptables.txt":             {"iptables-save"},
	"nftables.txt":             {"nft", "list", "ruleset"},
}

func journal(unit host.Unit) []string {
	return []string{"journalctl", "--unit", string(unit), "--lines", "5000", "--no-pager", "--output", "short-iso"}
}

// credential matches a password in a URL, and a bootstrap token, either of which a log may quote.
var credential = regexp.MustCompile(`(://)[^/\s@]+@|\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)

// Write writes a .tar.gz. What cannot be collected is recorded in its place.
func Write(ctx context.Context, out io.Writer, m *machine.Machine) error {
	zipped := gzip.NewWriter(out)
	archive := tar.NewWriter(zipped)
	var failure error
	add := func(name, text string, err error) {
		if err != nil {
			text += fmt.Sprintf("\nerror: %v", err)
		}
		text = credential.ReplaceAllString(text, "${1}REDACTED") + "\n"
		err = archive.WriteHeader(&tar.Header{Name: path.Join("mooring-node-"+m.Name, name), Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
		if err == nil {
			_, err = io.WriteString(archive, text)
		}
		failure = cmp.Or(failure, err)
	}

	add("version.txt", version.String(), nil)
	settings := m.Settings
	settings.Flags, settings.Token = settings.Flags.Redacted(), join.Token{}
	add("settings.json", string(settings.Encode()), nil)
	err := m.Observe(ctx)
	add("network.txt", describeNetwork(m), err)
	var findings []string
	for _, finding := range preflight.Findings(ctx, m) {
		findings = append(findings, finding.String())
	}
	add("preflight.txt", cmp.Or(strings.Join(findings, "\n"), "No problems found."), nil)
	add("cni-configs.txt", strings.Join(m.Root.Glob("/etc/cni/net.d/*"), "\n"), nil) // only their names, since some hold a token
	for _, pattern := range files {
		for _, name := range m.Root.Glob(pattern) {
			text, err := tail(m.Root.Path(name))
			add(path.Join("files", name), text, err)
		}
	}
	for name, command := range commands {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		text, err := host.Run(ctx, command[0], command[1:]...)
		cancel()
		add(name, text, err)
	}
	return errors.Join(ctx.Err(), failure, archive.Close(), zipped.Close())
}

func describeNetwork(m *machine.Machine) string {
	var text strings.Builder
	fmt.Fprintf(&text, "node addresses: %v\nAPI server: %s, from %s\nAPI error: %v\nclock skew: %s\njoined: %t\n",
		m.Addresses, m.Network.APIServer, m.Network.Outgoing, m.APIError, m.Skew.Round(time.Second), m.Joined)
	for _, address := range m.Network.Addresses {
		fmt.Fprintf(&text, "address %s dev %s\n", address.Addr, address.Link)
	}
	for _, route := range m.Network.Routes {
		fmt.Fprintf(&text, "route %s\n", route)
	}
	return text.String()
}

func tail(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > maxFile {
		if _, err := file.Seek(-maxFile, io.SeekEnd); err != nil {
			return "", err
		}
	}
	text, err := io.ReadAll(io.LimitReader(file, maxFile))
	return strings.TrimSpace(string(text)), err
}
