//go:build linux

package preflight

import (
	"context"
	"path"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
)

// oldestContainerd gives the oldest patch of containerd 1.6 and 1.7 for each Kubernetes minor version, from
// containerd's RELEASES.md. A line with no patch does not work with that version.
var oldestContainerd = map[uint][]string{
	30: {"1.6.28", "1.7.13"},
	31: {"1.6.34", "1.7.20"},
	32: {"1.6.36", "1.7.24"},
	33: {"1.6.36", "1.7.24"},
	34: {"1.6.39", "1.7.28"},
	35: {"1.7.28"},
}

// hostOnlyCNI matches the configs that come with Podman, CRI-O, nerdctl and containerd's own bundle.
var hostOnlyCNI = regexp.MustCompile(`podman|crio|nerdctl|containerd-net`)

// keptConfig returns containerd's config if it is one that we will not write.
func keptConfig(ctx context.Context, m *machine.Machine) (config containerd.Config, kept bool, err error) {
	program := host.Which("containerd")
	if program == "" || m.WritesRuntimeConfig(ctx) {
		return containerd.Default(), false, nil
	}
	config, err = containerd.Read(ctx, program)
	return config, true, err
}

func checkRuntime(ctx context.Context, m *machine.Machine) (findings []Finding) {
	config, kept, err := keptConfig(ctx, m)
	if !kept {
		return nil
	} else if err != nil {
		return found("Fix what 'containerd config dump' reports.", "containerd cannot read its config: %v", err)
	}
	report := func(edit, format string, args ...any) {
		findings = append(findings, found("Your containerd config is kept, so "+edit+" yourself, and restart containerd.", format, args...)...)
	}
	if config.CRIDisabled {
		report("take cri out of disabled_plugins", "containerd's CRI plugin is off, as in Docker's packages.")
		return findings
	}
	flags := m.Settings.Flags
	if flags.PauseImage != "" && config.PauseImage != flags.PauseImage {
		report("set it there", "containerd's pause image is not %s.", flags.PauseImage)
	}
	if flags.RegistryMirror != "" && config.HostsDir == "" {
		report("set the registry's config_path to /etc/containerd/certs.d", "containerd has no folder for registry mirrors.")
	}
	// A node that has joined shows by its own pods whether its CNI is found.
	if !m.Joined && !slices.Contains(config.CNIDirs, containerd.CNIDir) {
		report("set the CNI's bin_dir to "+containerd.CNIDir, "containerd looks for CNI plugins in %s, and Calico, Flannel and Cilium install theirs in %s.",
			config.CNIDirs[0], containerd.CNIDir)
	}
	return findings
}

// checkRuntimeVersion leaves out a containerd that is ours, which the run upgrades.
func checkRuntimeVersion(ctx context.Context, m *machine.Machine) []Finding {
	program := host.Which("containerd")
	if program == "" || m.Record.Owns(program) {
		return nil
	}
	const remedy = "Upgrade it, or remove it and let the script install one."
	installed, err := containerd.Version(ctx, program)
	if err != nil {
		return found(remedy, "containerd does not tell its version: %v", err)
	}
	if supportsKubelet(installed, parseVersion(m.Settings.KubeletVersion)) {
		return nil
	}
	return found(remedy, "containerd %s is older than its project supports with Kubernetes %s.", installed, m.Settings.KubeletVersion)
}

func supportsKubelet(runtime, kubelet *version.Version) bool {
	return runtime.Major() > 1 || slices.ContainsFunc(oldestContainerd[max(kubelet.Minor(), 30)], func(text string) bool {
		oldest := parseVersion(text)
		return runtime.Minor() == oldest.Minor() && runtime.AtLeast(oldest)
	})
}

// checkCNI finds a config that makes the node Ready at once, with pods that reach nothing in the cluster.
func checkCNI(ctx context.Context, m *machine.Machine) []Finding {
	config, _, err := keptConfig(ctx, m)
	if err != nil {
		return nil
	}
	for _, file := range m.Root.Glob(config.CNIConfDir + "/*") {
		if !slices.Contains([]string{".conf", ".conflist", ".json"}, path.Ext(file)) {
			continue
		}
		if hostOnlyCNI.MatchString(path.Base(file)) {
			return found("Move it out of that folder.", "containerd would put pods on the network in %s, which reaches no other node.", file)
		}
		break // containerd uses only the first
	}
	return nil
}
