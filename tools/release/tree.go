package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// epoch is the modification time of every archived file. It is the earliest that the zip format can store.
var epoch = time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)

// A tree is a set of files by their slash-separated paths. It stores no owners,
// times or order, so nothing about the build machine can get into an archive.
type tree map[string]file

// A file is a symbolic link if link is set.
type file struct {
	data       []byte
	link       string
	executable bool
}

func (f file) mode() int64 {
	if f.executable || f.link != "" {
		return 0o755
	}
	return 0o644
}

func (t tree) paths() []string { return slices.Sorted(maps.Keys(t)) }

// addTree adds another tree's files under dir.
func (t tree) addTree(dir string, other tree) {
	for name, f := range other {
		t[path.Join(dir, name)] = f
	}
}

// tar returns the tree as an archive, with each folder ahead of its contents.
func (t tree) tar() ([]byte, error) {
	var archive bytes.Buffer
	err := t.writeTar(&archive)
	return archive.Bytes(), err
}

func (t tree) tarGz() ([]byte, error) {
	var archive bytes.Buffer
	w := gzip.NewWriter(&archive)
	err := errors.Join(t.writeTar(w), w.Close())
	return archive.Bytes(), err
}

func (t tree) zip() ([]byte, error) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range t.paths() {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: epoch}
		header.SetMode(os.FileMode(t[name].mode()))
		entry, err := w.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := entry.Write(t[name].data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

func (t tree) writeTar(out io.Writer) error {
	headers := map[string]*tar.Header{}
	for name, f := range t {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: f.mode(), Size: int64(len(f.data))}
		if f.link != "" {
			headers[name] = &tar.Header{Typeflag: tar.TypeSymlink, Mode: f.mode(), Linkname: f.link}
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir+"/"] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	w := tar.NewWriter(out)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, epoch
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := w.Write(t[name].data); err != nil {
			return err
		}
	}
	return w.Close()
}

// readTree reads the regular files under dir.
func readTree(dir string) (tree, error) {
	t := tree{}
	err := filepath.WalkDir(dir, func(name string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		relative, err := filepath.Rel(dir, name)
		if err != nil {
			return err
		}
		data, err := os.ReadFile(name)
		t[filepath.ToSlash(relative)] = file{data: data}
		return err
	})
	return t, err
}

// write puts the tree's files into dir.
func (t tree) write(dir string) error {
	for name, f := range t {
		if err := writeAtomic(filepath.Join(dir, name), f.data); err != nil {
			return err
		}
	}
	return nil
}

// writeAtomic writes a temporary file and renames it, so that no reader sees a partial file.
func writeAtomic(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(name), ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	partial := filepath.Join(work, "file")
	if err := os.WriteFile(partial, data, 0o644); err != nil {
		return err
	}
	return os.Rename(partial, name)
}
