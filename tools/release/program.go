package main

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const module = "github.com/mooring-dev/mooring"

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)([.-](md|txt|mit|bsd|apache.*))?$`)

// A platform is a GOOS and a GOARCH.
type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "_" + p.arch }

func (p platform) executable(name string) string {
	if p.os == "windows" {
		return name + ".exe"
	}
	return name
}

// sourceOf returns the folder of the module that builds a program, and its package.
func sourceOf(name string) (dir, pkg string) {
	if pkg, isPlugin := cniPlugins[name]; isPlugin {
		return "tools", pkg
	}
	return ".", "./cmd/" + name
}

// programs builds static programs. It keeps them under bin/,
// where the go command finds them up to date the next time.
func (b *builder) programs(p platform, names ...string) (tree, error) {
	t := tree{}
	for _, name := range names {
		path := filepath.Join(b.root, "bin", b.version, p.String(), p.executable(name))
		dir, pkg := sourceOf(name)
		args := []string{"build", "-C", dir, "-o", path, fmt.Sprintf("-ldflags=-s -w -X %[1]s.release=%s -X %[1]s.source=%[3]s", module+"/internal/version", b.version, b.source)}
		if name == plugin {
			args = append(args, "-overlay", b.overlay())
		}
		if _, err := b.goCommand(p, append(args, pkg)...); err != nil {
			return nil, fmt.Errorf("building %s for %s: %w", name, p, err)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		t[p.executable(name)] = file{data: data, executable: true}
	}
	return t, nil
}

// licences returns Mooring's licence, and those of the modules that are linked into the programs.
func (b *builder) licences(p platform, names ...string) (tree, error) {
	if slices.Contains(names, plugin) {
		names = append(slices.Clone(names), nodeProgram) // the plugin embeds it
	}
	var listing []byte
	for _, name := range names {
		dir, pkg := sourceOf(name)
		target := p
		if name == nodeProgram {
			target.os = "linux"
		}
		modules, err := b.goCommand(target, "list", "-C", dir, "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}", pkg)
		if err != nil {
			return nil, err
		}
		listing = append(listing, modules...)
	}
	goroot, err := b.goCommand(p, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{"Go": strings.TrimSpace(string(goroot))}
	for line := range strings.Lines(string(listing)) {
		if path, dir, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			dirs[path] = dir
		}
	}

	var others bytes.Buffer
	for _, path := range slices.Sorted(maps.Keys(dirs)) {
		entries, err := os.ReadDir(dirs[path])
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() || !licenceFile.MatchString(entry.Name()) {
				continue
			}
			text, err := os.ReadFile(filepath.Join(dirs[path], entry.Name()))
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(&others, "==== %s: %s\n\n%s\n", path, entry.Name(), text)
		}
	}
	own, err := b.read("LICENSE")
	return tree{"LICENSE": {data: own}, "THIRD_PARTY_LICENSES": {data: others.Bytes()}}, err
}

func (b *builder) goCommand(p platform, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = b.root
	// Override the caller's Go settings, so that they cannot change the built programs.
	cmd.Env = append(os.Environ(), "GOOS="+p.os, "GOARCH="+p.arch, "GOAMD64=v1", "GOARM64=v8.0",
		"CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false")
	return output(cmd)
}
