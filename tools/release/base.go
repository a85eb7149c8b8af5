package main

import (
	"bytes"
	"debug/elf"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// keptFiles matches the files of Debian's packages that go into the image. No shell is among them.
var keptFiles = regexp.MustCompile(`^(` + strings.Join([]string{
	`usr/sbin/(xtables-(legacy|nft)-multi|ip6?tables-(legacy|nft)(-save|-restore)?)`,
	`usr/lib(64)?/ld-[^/]+`,
	`usr/lib/[^/]+-linux-gnu/(xtables/)?[^/]+\.so[.0-9]*`,
	`etc/(protocols|services|ethertypes|os-release|debian_version)`,
	`usr/lib/os-release`,
	`usr/share/doc/[^/]+(/copyright)?`,
	`usr/share/common-licenses/[^/]+`,
}, "|") + `)$`)

// baseTree returns the files of the image's lower layer, which holds both iptables back ends.
func baseTree(debs []deb) (tree, error) {
	t := tree{
		"lib":        {link: "usr/lib"},
		"lib64":      {link: "usr/lib64"},
		"sbin":       {link: "usr/sbin"},
		"etc/passwd": {data: []byte("root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n")},
		"etc/group":  {data: []byte("root:x:0:\nnonroot:x:65532:\n")},
	}
	for _, d := range debs {
		// Vulnerability scanners read this folder to learn which packages an image holds.
		t["var/lib/dpkg/status.d/"+d.field("Package")] = file{data: []byte(d.control)}
		for name, f := range d.files {
			// Debian's releases differ in what they have moved under /usr.
			if top, _, _ := strings.Cut(name, "/"); t[top].link != "" {
				name = "usr/" + name
			}
			if keptFiles.MatchString(name) {
				t[name] = f
			}
		}
	}
	return t, trimLibraries(t)
}

// sharedLibrary matches the libraries that the dynamic loader finds by name. iptables loads its extensions itself, from a folder below.
var sharedLibrary = regexp.MustCompile(`^usr/lib/[^/]+-linux-gnu/lib[^/]+$`)

// trimLibraries removes the shared libraries that no program or extension needs, and returns an error if one that is needed is
// missing. If Debian links iptables against a new library, the build then fails, instead of the agent on a node.
func trimLibraries(t tree) error {
	byName, needed := map[string]string{}, map[string]bool{}
	for name := range t {
		byName[path.Base(name)] = name
	}
	for queue := slices.DeleteFunc(t.paths(), sharedLibrary.MatchString); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if needed[name] {
			continue
		}
		needed[name] = true
		if link := t[name].link; link != "" && sharedLibrary.MatchString(name) {
			queue = append(queue, byName[path.Base(link)])
		}
		libraries, err := importedLibraries(t[name].data)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, library := range libraries {
			if byName[library] == "" {
				return fmt.Errorf("%s needs %s: add its package to debianPackages", name, library)
			}
			queue = append(queue, byName[library])
		}
	}
	maps.DeleteFunc(t, func(name string, _ file) bool { return !needed[name] })
	return nil
}

// importedLibraries returns none for a file that is not ELF.
func importedLibraries(data []byte) ([]string, error) {
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, nil
	}
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return object.ImportedLibraries()
}
