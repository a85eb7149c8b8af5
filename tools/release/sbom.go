package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// A bomGraph collects an SBOM's components and their dependencies, both keyed by bom-ref.
type bomGraph struct {
	components   map[string]cdx.Component
	dependencies map[string][]string
}

// add records c as a dependency of parent, and returns c's bom-ref.
func (graph bomGraph) add(parent string, c cdx.Component) string {
	if c.BOMRef == "" {
		c.BOMRef = c.PackageURL
	}
	graph.components[c.BOMRef] = c
	graph.dependencies[parent] = append(graph.dependencies[parent], c.BOMRef)
	return c.BOMRef
}

// sbom lists, in CycloneDX, the modules in each program's build info, and the images' Debian packages.
func (b *builder) sbom() ([]byte, error) {
	root := goModule(module, b.version)
	root.Type, root.BOMRef = cdx.ComponentTypeApplication, root.PackageURL
	graph := bomGraph{map[string]cdx.Component{}, map[string][]string{}}
	for _, p := range b.platforms {
		if err := b.listPrograms(graph, root.BOMRef, p, plugin); err != nil {
			return nil, err
		}
	}
	for _, arch := range b.imageArches() {
		image := graph.add(root.BOMRef, cdx.Component{Type: cdx.ComponentTypeContainer, BOMRef: "linux_" + arch + "/image", Name: b.repository, Version: b.tag})
		if err := b.listPrograms(graph, image, platform{"linux", arch}, slices.Concat(imagePrograms, cniPluginNames)...); err != nil {
			return nil, err
		}
		debs, err := b.debs(arch)
		if err != nil {
			return nil, err
		}
		for _, d := range debs {
			name, version := d.field("Package"), d.field("Version")
			graph.add(image, cdx.Component{
				Type: cdx.ComponentTypeLibrary, Name: name, Version: version,
				PackageURL: fmt.Sprintf("pkg:deb/debian/%s@%s?arch=%s", name, url.QueryEscape(version), d.field("Architecture")),
			})
		}
	}

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{Component: &root}
	bom.Components, bom.Dependencies = &[]cdx.Component{}, &[]cdx.Dependency{}
	for _, ref := range slices.Sorted(maps.Keys(graph.components)) {
		*bom.Components = append(*bom.Components, graph.components[ref])
	}
	for _, ref := range slices.Sorted(maps.Keys(graph.dependencies)) {
		*bom.Dependencies = append(*bom.Dependencies, cdx.Dependency{Ref: ref, Dependencies: new(graph.dependencies[ref])})
	}
	var document bytes.Buffer
	err := cdx.NewBOMEncoder(&document, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
	return document.Bytes(), err
}

func (b *builder) listPrograms(graph bomGraph, parent string, p platform, names ...string) error {
	programs, err := b.programs(p, names...)
	if err != nil {
		return err
	}
	for _, name := range programs.paths() {
		info, err := buildinfo.Read(bytes.NewReader(programs[name].data))
		if err != nil {
			return fmt.Errorf("%s for %s: %w", name, p, err)
		}
		program := graph.add(parent, cdx.Component{
			Type: cdx.ComponentTypeApplication, BOMRef: p.String() + "/" + name, Name: name, Version: b.version,
			Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: fmt.Sprintf("%x", sha256.Sum256(programs[name].data))}},
		})
		graph.add(program, goModule("stdlib", strings.TrimPrefix(info.GoVersion, "go")))
		for _, dep := range info.Deps {
			graph.add(program, goModule(dep.Path, dep.Version))
		}
	}
	return nil
}

func goModule(path, version string) cdx.Component {
	return cdx.Component{
		Type: cdx.ComponentTypeLibrary, Name: path, Version: version,
		PackageURL: "pkg:golang/" + path + "@" + url.QueryEscape(version),
	}
}
