package main

import (
	"bytes"
	"debug/elf"
	"fmt"
	"path"
	"regexp"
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
	return t, checkLibraries(t)
}

// checkLibraries returns an error if a program needs a shared library that the tree lacks. If Debian
// links iptables against a new library, the build then fails, instead of the agent on a node.
func checkLibraries(t tree) error {
	present := map[string]bool{}
	for name := range t {
		present[path.Base(name)] = true
	}
	for _, name := range t.paths() {
		if !bytes.HasPrefix(t[name].data, []byte(elf.ELFMAG)) {
			continue
		}
		object, err := elf.NewFile(bytes.NewReader(t[name].data))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		libraries, err := object.ImportedLibraries()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, library := range libraries {
			if !present[library] {
				return fmt.Errorf("%s needs %s: add its package to debianPackages", name, library)
			}
		}
	}
	return nil
}
