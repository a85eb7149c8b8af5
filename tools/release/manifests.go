package main

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// substitute replaces each old, new pair, and fails if an old text is missing, so that a change to a manifest
// cannot quietly leave a release pointing at the development image.
func substitute(data []byte, pairs ...string) ([]byte, error) {
	for i := 0; i < len(pairs); i += 2 {
		if !bytes.Contains(data, []byte(pairs[i])) {
			return nil, fmt.Errorf("its source in manifests/ no longer holds %q: update tools/release/manifests.go", pairs[i])
		}
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(data))), nil
}

func (b *builder) installManifest(reference string) ([]byte, error) {
	data, err := b.read("manifests/install.yaml")
	if err != nil {
		return nil, err
	}
	return substitute(data, strconv.Quote(defaultImage+":"+devVersion), strconv.Quote(reference))
}

// imagePolicy returns a policy that admits this image only with the signature of this repository's release workflow.
func (b *builder) imagePolicy() ([]byte, error) {
	data, err := b.read("manifests/image-policy.yaml")
	if err != nil {
		return nil, err
	}
	return substitute(data, defaultImage, b.repository, "/"+defaultSource+"/", "/"+regexp.QuoteMeta(b.source)+"/")
}

func (b *builder) chartVersion() string { return strings.TrimPrefix(b.version, "v") }

// chart packages the chart as `helm package` would, but with fixed timestamps, so that the archive is reproducible.
func (b *builder) chart() ([]byte, error) {
	chart, err := readTree(filepath.Join(b.root, "manifests", "chart"))
	if err != nil {
		return nil, err
	}
	for name, pairs := range map[string][]string{
		"Chart.yaml": {
			"version: 0.0.0-dev", "version: " + b.chartVersion(),
			"appVersion: " + devVersion, "appVersion: " + strconv.Quote(b.tag),
			"github.com/" + defaultSource, "github.com/" + b.source,
		},
		"values.yaml": {"repository: " + defaultImage, "repository: " + strconv.Quote(b.repository)},
	} {
		data, err := substitute(chart[name].data, pairs...)
		if err != nil {
			return nil, err
		}
		chart[name] = file{data: data}
	}
	licence, err := b.read("LICENSE")
	if err != nil {
		return nil, err
	}
	packaged := tree{"mooring/LICENSE": {data: licence}}
	packaged.addTree("mooring", chart)
	return packaged.tarGz()
}
