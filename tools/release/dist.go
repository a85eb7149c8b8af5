package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

const plugin = "kubectl-mooring"

// dist writes every file of a release. It writes none unless it can make them all.
func (b *builder) dist(out string) error {
	index, err := b.images(b.imageArches(), compressed)
	if err != nil {
		return err
	}
	files := tree{}
	if err := b.addNodePrograms(files); err != nil {
		return err
	}
	for _, p := range b.platforms {
		if err := b.addArchive(files, plugin, p, plugin); err != nil {
			return err
		}
		if p.os == "linux" {
			if err := b.addArchive(files, "mooring", p, imagePrograms...); err != nil {
				return err
			}
		}
	}
	for name, build := range map[string]func() ([]byte, error){
		"mooring-image_" + b.version + ".tar":  func() ([]byte, error) { return imageArchive(b.reference(), index) },
		"mooring-" + b.chartVersion() + ".tgz": b.chart,
		"mooring_" + b.version + ".cdx.json":   b.sbom,
		"install.yaml":                         func() ([]byte, error) { return b.installManifest(b.reference()) },
		"image-policy.yaml":                    b.imagePolicy,
		"mooring.yaml":                         func() ([]byte, error) { return b.krewManifest(files) },
	} {
		data, err := build()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		files[name] = file{data: data}
	}

	var sums strings.Builder
	for _, name := range files.paths() {
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(files[name].data), name)
	}
	files["checksums.txt"] = file{data: []byte(sums.String())}
	return files.write(out)
}

// addArchive packs programs with their licences.
func (b *builder) addArchive(files tree, stem string, p platform, names ...string) error {
	contents, err := b.programs(p, names...)
	if err != nil {
		return err
	}
	licences, err := b.licences(p, names...)
	if err != nil {
		return err
	}
	contents.addTree(".", licences)
	pack := contents.tarGz
	if p.os == "windows" {
		pack = contents.zip
	}
	data, err := pack()
	files[b.archiveName(stem, p)] = file{data: data}
	return err
}

func (b *builder) archiveName(stem string, p platform) string {
	extension := "tar.gz"
	if p.os == "windows" {
		extension = "zip"
	}
	return fmt.Sprintf("%s_%s_%s.%s", stem, b.version, p, extension)
}
