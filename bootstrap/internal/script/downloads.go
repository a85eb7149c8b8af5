package script

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
)

// These are the upstream addresses of the pinned releases. The static containerd build works with any C library.
const (
	containerdPath = "github.com/containerd/containerd/releases/download/v2.2.1/containerd-static-2.2.1-linux-ARCH.tar.gz"
	runcPath       = "github.com/opencontainers/runc/releases/download/v1.3.4/runc.ARCH"
	cniPath        = "github.com/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-ARCH-v1.8.0.tgz"
)

// pinnedChecksums holds the SHA-256 of each download but the kubelet, whose version follows the cluster's.
var pinnedChecksums = map[string]string{
	ForArch(containerdPath, "amd64"): "af3e82bac6abed58d45956c653244aa2be583359a9753614278ef652012f2883",
	ForArch(containerdPath, "arm64"): "6b3b011ee388638eace05ac3be0eb32dfb4a43086695c29d06e997febd336f2e",
	ForArch(runcPath, "amd64"):       "5966ca40b6187b30e33bfc299c5f1fe72e8c1aa01cf3fefdadf391668f47f103",
	ForArch(runcPath, "arm64"):       "d6dcab36d1b6af1b72c7f0662e5fcf446a291271ba6006532b95c4144e19d428",
	ForArch(cniPath, "amd64"):        "ab3bda535f9d90766cccc90d3dddb5482003dd744d7f22bcf98186bf8eea8be6",
	ForArch(cniPath, "arm64"):        "57ce466fc3b79db1f19b8f4c63e07a1112306efa53c94fe810a2150dd9e07ddb",
}

var checksumLine = regexp.MustCompile(`^([0-9a-fA-F]{64})\s+\*?(?:\./|https://)?(.+)$`)

// Downloads returns the path of each download under a mirror, with ARCH in place of the architecture.
func Downloads(kubeletVersion string) map[string]string {
	return map[string]string{
		"kubelet":    "dl.k8s.io/release/" + kubeletVersion + "/bin/linux/ARCH/kubelet",
		"containerd": containerdPath,
		"runc":       runcPath,
		"cni":        cniPath,
	}
}

// ForArch fills in the architecture of a download's path.
func ForArch(path, arch string) string { return strings.ReplaceAll(path, "ARCH", arch) }

// ParseChecksums reads what sha256sum prints in a mirror's root. It keeps only the lines for this script's
// downloads, because a mirror may hold many other files.
func ParseChecksums(text, kubeletVersion string) (map[string]string, error) {
	wanted := map[string]bool{}
	for _, path := range Downloads(kubeletVersion) {
		wanted[ForArch(path, "amd64")], wanted[ForArch(path, "arm64")] = true, true
	}
	sums := map[string]string{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		match := checksumLine.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("line %d is not a SHA-256 and a path, as sha256sum prints them", i+1)
		}
		if path := strings.TrimPrefix(strings.ReplaceAll(match[2], `\`, "/"), "./"); wanted[path] {
			sums[path] = strings.ToLower(match[1])
		}
	}
	if len(sums) == 0 {
		return nil, fmt.Errorf("no line names a download: paths start at the mirror's root, like %s", ForArch(runcPath, "amd64"))
	}
	return sums, nil
}

func (s Settings) checksums() map[string]string {
	sums := maps.Clone(pinnedChecksums)
	maps.Copy(sums, s.Checksums)
	return sums
}
