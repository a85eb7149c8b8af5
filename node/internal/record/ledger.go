//go:build linux

// Package record keeps what a machine knows of its own join: how it joined, and a ledger of what was installed.
// Reset removes what the ledger lists, and nothing else.
package record

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
)

const (
	// Dir is readable by root alone, because a mirror's URL may hold a password.
	Dir = "/var/lib/mooring-bootstrap"
	// Replaced holds the files that were there before ours, under their own paths.
	Replaced = Dir + "/replaced"
	// Downloads holds the files of the run that is under way.
	Downloads = Dir + "/downloads"

	// Ledger has one entry on each line: a Kind, a space and a value.
	Ledger = Dir + "/ledger"
)

// Kind is the kind of a ledger entry.
type Kind string

// The kinds. An entry is written before what it describes is made, so that reset finds it after an interruption.
const (
	// File is a file that we wrote.
	File Kind = "file"
	// Folder is a folder that we made. It is removed if it is empty.
	Folder Kind = "dir"
	// Tree is a path that the kubelet or containerd fills. It is removed with all that it holds.
	Tree Kind = "tree"
	// Enabled is a unit that we enabled.
	Enabled Kind = "enabled"
	// Imported is an image archive that containerd has loaded. It alone is written afterwards.
	Imported Kind = "imported"

	// checksum is the SHA-256 of something that we wrote to a File, and the path. A File with none that matches was changed by others.
	checksum Kind = "sha256"
	// installed is a component and its version.
	installed Kind = "installed"
	// format marks a ledger that has checksums. The first format had none.
	format Kind = "format"
)

const currentFormat = "2"

type entry struct {
	kind  Kind
	value string
}

// Record is the content of Dir.
type Record struct {
	Root    host.Root
	entries []entry
}

// Open reads the ledger, and changes nothing. A machine that has none gets an empty one, and so does a user who may not read it.
func Open(root host.Root) (*Record, error) {
	r := &Record{Root: root}
	text, err := os.ReadFile(root.Path(Ledger))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return r, nil
	} else if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		if kind, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " "); ok {
			r.entries = append(r.entries, entry{Kind(kind), value})
		}
	}
	switch formats := r.List(format); {
	case len(formats) == 0:
		r.addChecksums()
	case formats[0] != currentFormat:
		return nil, fmt.Errorf("%s is of format %s, which only a newer mooring-node reads: use the one in %s", Ledger, formats[0], path.Dir(host.Program))
	}
	return r, nil
}

// Begin makes Dir, and stores the ledger in the current format. It must come before any other change.
func (r *Record) Begin() error {
	if err := os.MkdirAll(r.Root.Path(Replaced), 0o700); err != nil {
		return err
	}
	return r.Add(format, currentFormat)
}

// IsEmpty reports whether nothing was installed.
func (r *Record) IsEmpty() bool {
	return !slices.ContainsFunc(r.entries, func(e entry) bool { return e.kind != format })
}

// Has reports whether the ledger has an entry.
func (r *Record) Has(kind Kind, value string) bool {
	return slices.Contains(r.entries, entry{kind, value})
}

// List returns the values of one kind, newest first.
func (r *Record) List(kind Kind) (values []string) {
	for _, e := range slices.Backward(r.entries) {
		if e.kind == kind {
			values = append(values, e.value)
		}
	}
	return values
}

// Add stores an entry, unless it is there.
func (r *Record) Add(kind Kind, value string) error { return r.add(entry{kind, value}) }

func (r *Record) add(entries ...entry) error {
	before := len(r.entries)
	for _, e := range entries {
		if !slices.Contains(r.entries, e) {
			r.entries = append(r.entries, e)
		}
	}
	if len(r.entries) == before {
		return nil
	}
	var text bytes.Buffer
	for _, e := range r.entries {
		fmt.Fprintln(&text, e.kind, e.value)
	}
	return r.Root.Write(Ledger, 0o600, &text)
}

// AddTrees records paths that another program will fill. One that exists already is not ours, and is left out.
func (r *Record) AddTrees(paths ...string) error {
	var entries []entry
	for _, name := range paths {
		if !r.Root.Exists(name) {
			entries = append(entries, entry{Tree, name})
		}
	}
	return r.add(entries...)
}

// Installed returns the version of a component that was last installed, or "" if the ledger names none.
func (r *Record) Installed(component join.Component) string {
	for _, value := range r.List(installed) {
		if version, found := strings.CutPrefix(value, string(component)+" "); found {
			return version
		}
	}
	return ""
}

// SetInstalled records a component's version.
func (r *Record) SetInstalled(component join.Component, version string) error {
	return r.Add(installed, string(component)+" "+version)
}

// Owns reports whether we wrote the file, and nobody has changed it since.
func (r *Record) Owns(name string) bool {
	sum, err := r.sum(name)
	return err == nil && r.Has(checksum, sum+" "+name)
}

// Changed reports whether we wrote the file, and someone has since edited or replaced it.
func (r *Record) Changed(name string) bool {
	return r.Has(File, name) && r.Root.Exists(name) && !r.Owns(name)
}

func (r *Record) sum(name string) (string, error) {
	file, err := os.Open(r.Root.Path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	return SHA256(file)
}

// SHA256 returns the checksum of all that is left to read, in hex.
func SHA256(content io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}
