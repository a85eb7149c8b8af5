package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// debianPackages are iptables, the libraries that it loads, and the files that
// name the protocols (netbase), the distribution and the licences (base-files).
var debianPackages = []string{
	"base-files", "iptables", "libc6", "libip4tc2", "libip6tc2", "libmnl0",
	"libnetfilter-conntrack3", "libnfnetlink0", "libnftnl11", "libxtables12", "netbase",
}

// A deb is an unpacked Debian package.
type deb struct {
	control string
	files   tree
}

// debs returns debianPackages for an architecture, downloading them only once.
func (b *builder) debs(arch string) ([]deb, error) {
	key := sha256.Sum256([]byte(strings.Join(debianPackages, " ")))
	dir := filepath.Join(b.cache, fmt.Sprintf("debian-%x", key[:4]), arch)
	if _, err := os.Stat(dir); err != nil {
		if err := downloadDebs(dir, arch); err != nil {
			return nil, fmt.Errorf("the image takes iptables from Debian's packages, so build it on Debian, or in a Debian container (https://github.com/mooring-dev/mooring/blob/main/docs/releasing.md#what-a-build-needs): %w", err)
		}
	}
	var all []deb
	for _, name := range debianPackages {
		d, err := readDeb(filepath.Join(dir, name))
		if err != nil {
			return nil, fmt.Errorf("%w; remove %s to download it again", err, dir)
		}
		all = append(all, d)
	}
	return all, nil
}

// downloadDebs leaves NAME.control and NAME.tar in dir for each package. apt
// uses the host's sources and keys, but a temporary state folder, so it needs
// no root and adds no architecture to the host's package database.
func downloadDebs(dir, arch string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	unpacked := filepath.Join(work, "unpacked")
	for _, sub := range []string{"lists/partial", "archives/partial", "unpacked"} {
		if err := os.MkdirAll(filepath.Join(work, sub), 0o755); err != nil {
			return err
		}
	}
	// The settings go in a file because -o cannot clear the host's update hooks, which would act on the host.
	settings := fmt.Sprintf(`Dir::State %[1]q; Dir::State::status "/dev/null"; Dir::Cache %[1]q;
APT::Architecture %[2]q;
#clear APT::Architectures;
APT::Architectures { %[2]q; };
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
Acquire::Languages "none"; APT::Sandbox::User "root";
`, work, arch)
	if err := os.WriteFile(filepath.Join(work, "apt.conf"), []byte(settings), 0o644); err != nil {
		return err
	}
	apt := func(args ...string) error {
		cmd := exec.Command("apt-get", append([]string{"--quiet", "--config-file=apt.conf"}, args...)...)
		cmd.Dir = work
		_, err := output(cmd)
		return err
	}
	// The update may fail for an unrelated apt source, so its error is reported only if the download fails too.
	updateErr := apt("update")
	if err := apt(append([]string{"download"}, debianPackages...)...); err != nil {
		return errors.Join(updateErr, err)
	}

	for _, name := range debianPackages {
		found, _ := filepath.Glob(filepath.Join(work, name+"_*.deb")) // the pattern is well formed
		if len(found) != 1 {
			return fmt.Errorf("apt-get left %d files for %s", len(found), name)
		}
		for suffix, option := range map[string]string{".control": "--field", ".tar": "--fsys-tarfile"} {
			data, err := output(exec.Command("dpkg-deb", option, found[0]))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(unpacked, name+suffix), data, 0o644); err != nil {
				return err
			}
		}
	}
	// Another build may have finished the same download first.
	if err := os.Rename(unpacked, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func readDeb(stem string) (deb, error) {
	control, err := os.ReadFile(stem + ".control")
	if err != nil {
		return deb{}, err
	}
	archive, err := os.ReadFile(stem + ".tar")
	if err != nil {
		return deb{}, err
	}
	files, err := untar(archive)
	return deb{string(control), files}, err
}

func untar(archive []byte) (tree, error) {
	t := tree{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil {
			return nil, err
		}
		name := path.Clean(header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			t[name] = file{link: header.Linkname}
		case tar.TypeLink:
			t[name] = t[path.Clean(header.Linkname)]
		case tar.TypeReg:
			data, err := io.ReadAll(r)
			if err != nil {
				return nil, err
			}
			t[name] = file{data: data, executable: header.Mode&0o100 != 0}
		}
	}
}

// field returns a one-line field of the package's control file.
func (d deb) field(name string) string {
	for line := range strings.Lines(d.control) {
		if value, ok := strings.CutPrefix(line, name+": "); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
