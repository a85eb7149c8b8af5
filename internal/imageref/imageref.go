// Package imageref parses a kube-proxy image reference: its repository, its Kubernetes version, and whether it
// is for a single architecture.
package imageref

import (
	_ "crypto/sha256" // registers sha256, without which a reference with a digest does not parse
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/version"
)

// Ref is an image reference. Tag and Digest may each be empty.
type Ref struct {
	Repository, Tag, Digest string
}

// Parse reads a reference without normalizing it, so no default registry is added.
func Parse(image string) (Ref, error) {
	parsed, err := reference.Parse(image)
	named, isNamed := parsed.(reference.Named)
	if err != nil || !isNamed {
		return Ref{}, fmt.Errorf("%.200q is not an image: write one like registry.example/kube-proxy:v1.34.3", image)
	}
	ref := Ref{Repository: named.Name()}
	if tagged, ok := parsed.(reference.Tagged); ok {
		ref.Tag = tagged.Tag()
	}
	if digested, ok := parsed.(reference.Digested); ok {
		ref.Digest = digested.Digest().String()
	}
	return ref, nil
}

// Mirror returns the kube-proxy repository for an imageRepository setting. The setting is either the whole
// repository or, as in kubeadm, only the part before "/kube-proxy".
func Mirror(setting string) (string, error) {
	repository := strings.TrimSuffix(setting, "/")
	if !strings.Contains(repository, "/") || !strings.Contains(path.Base(repository), "kube-proxy") {
		repository += "/kube-proxy"
	}
	if ref, err := Parse(repository); err != nil || ref.Repository != repository {
		return "", fmt.Errorf("%.200q is not a repository: write one like mirror.example/kube-proxy, with no tag", setting)
	}
	return repository, nil
}

// String returns the reference as a pod names it.
func (r Ref) String() string {
	image := r.Repository
	if r.Tag != "" {
		image += ":" + r.Tag
	}
	if r.Digest != "" {
		image += "@" + r.Digest
	}
	return image
}

var archSuffix = regexp.MustCompile(`[-_](amd64|arm64|arm|ppc64le|s390x|riscv64)$`)

// Arch returns the architecture suffix of the repository or tag, or "" if there is none.
func (r Ref) Arch() string {
	for _, part := range []string{r.Repository, r.Tag} {
		if match := archSuffix.FindStringSubmatch(part); match != nil {
			return match[1]
		}
	}
	return ""
}

// Program returns the last element of the repository, without its architecture suffix.
func (r Ref) Program() string { return archSuffix.ReplaceAllString(path.Base(r.Repository), "") }

// Version returns the Kubernetes version in the tag, or nil if it holds none.
func (r Ref) Version() *version.Version {
	v, err := version.ParseGeneric(r.Tag)
	if err != nil || v.Major() != 1 {
		return nil
	}
	return v
}
