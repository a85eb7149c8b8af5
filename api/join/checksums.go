package join

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var checksumLine = regexp.MustCompile(`^([0-9a-fA-F]{64})\s+\*?(?:\./|https://)?(.+)$`)

// ParseChecksums reads what sha256sum prints in a mirror's root. It returns the value for [Flags.Checksums], with
// only the files that these settings download, because a mirror may hold many others.
func (s Settings) ParseChecksums(file []byte) (map[string]string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file) // PowerShell's > writes UTF-16
	if err != nil {
		return nil, err
	}
	listed := map[string]string{}
	for i, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		match := checksumLine.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("line %d is not a SHA-256 and a path, as sha256sum prints them", i+1)
		}
		listed[path.Clean(strings.ReplaceAll(match[2], `\`, "/"))] = strings.ToLower(match[1])
	}

	kubelets := []string{s.Download(Kubelet, "amd64").Path, s.Download(Kubelet, "arm64").Path}
	if !slices.ContainsFunc(kubelets, func(kubelet string) bool { return listed[kubelet] != "" }) {
		return nil, fmt.Errorf("no line names the kubelet %s: add it to the mirror, and run sha256sum again in the mirror's root, so that a path reads %s",
			s.KubeletVersion, kubelets[0])
	}
	sums := map[string]string{}
	for _, component := range Components {
		for _, arch := range Arches {
			if name := s.Download(component, arch).Path; listed[name] != "" {
				sums[name] = listed[name]
			}
		}
	}
	for _, archive := range s.Flags.ImageArchives {
		if sum := listed[longestSuffix(archive, listed)]; sum != "" {
			sums[archive] = sum
		}
	}
	return sums, nil
}

// longestSuffix finds an image archive among the listed paths. The archive may lie anywhere, so a path counts if
// the archive's own ends with it.
func longestSuffix(archive string, listed map[string]string) string {
	if u, err := url.Parse(archive); err == nil && u.Host != "" {
		archive = u.Host + u.Path
	}
	for more := true; more && listed[archive] == ""; {
		_, archive, more = strings.Cut(archive, "/")
	}
	return archive
}
