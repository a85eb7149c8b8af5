package main

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/mod/semver"
)

const (
	// The files in manifests/ hold these three values, and a release replaces them with its own.
	devVersion    = "dev"
	defaultImage  = "ghcr.io/mooring-dev/mooring"
	defaultSource = "mooring-dev/mooring"

	allPlatforms = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64"
)

var githubRepository = regexp.MustCompile(`^[\w.-]+/[\w.-]+$`)

// A builder holds the settings that all of a release's files are built from.
type builder struct {
	root  string // the top of the checkout
	cache string // downloads that outlive the checkout

	version         string
	source          string // owner/name on GitHub
	repository, tag string // the image
	platforms       []platform
}

// configure checks every setting before minutes are spent on compiling.
func (b *builder) configure(image, platforms string) error {
	if b.version != devVersion && (b.version == "" || semver.Canonical(b.version) != b.version) {
		return fmt.Errorf("VERSION=%q must look like v1.2.3 or v1.2.3-rc.1", b.version)
	}
	if !githubRepository.MatchString(b.source) {
		return fmt.Errorf("SOURCE=%q must be a GitHub repository, such as %s", b.source, defaultSource)
	}
	b.repository, b.tag = image, b.version
	if _, tag, ok := strings.Cut(path.Base(image), ":"); ok {
		b.repository, b.tag = strings.TrimSuffix(image, ":"+tag), tag
	}
	// Strict, so that a name with no registry is never pushed to Docker Hub.
	if _, err := name.NewTag(b.reference(), name.StrictValidation); err != nil || strings.Contains(image, "//") {
		return fmt.Errorf("IMAGE=%q must look like registry.example/mooring, in lower case, with or without a tag", image)
	}
	for _, text := range strings.Fields(strings.ReplaceAll(platforms, ",", " ")) {
		if !slices.Contains(strings.Fields(allPlatforms), text) {
			return fmt.Errorf("PLATFORMS names %q: choose from %s", text, allPlatforms)
		}
		goos, arch, _ := strings.Cut(text, "/")
		if p := (platform{goos, arch}); !slices.Contains(b.platforms, p) {
			b.platforms = append(b.platforms, p)
		}
	}
	if len(b.imageArches()) == 0 {
		return errors.New("PLATFORMS leaves nothing to build the image for: add linux/amd64 or linux/arm64")
	}
	return nil
}

func (b *builder) reference() string { return b.repository + ":" + b.tag }

func (b *builder) imageArches() []string {
	var arches []string
	for _, p := range b.platforms {
		if p.os == "linux" {
			arches = append(arches, p.arch)
		}
	}
	return arches
}

// read returns a file of the checkout.
func (b *builder) read(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(b.root, name))
}
