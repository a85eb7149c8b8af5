// Package hostfs reads the host's files defensively: a file may be huge, may be a pipe or a device, or may hang.
package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit on following symbolic links.
const maxLinks = 40

// Root is the folder under which the host's files appear. Names are relative to it.
type Root string

// Check returns an error if the root is missing, in which case a missing file says nothing about the host.
func (r Root) Check() error {
	info, err := os.Stat(string(r))
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a folder", r)
	}
	if err != nil {
		return fmt.Errorf("cannot use --host-root: %w", err)
	}
	return nil
}

// Stat describes a file, following links.
func (r Root) Stat(name string) (fs.FileInfo, error) {
	info, err := os.Stat(r.resolve(name))
	return info, withoutPath(err)
}

// List returns a folder's entries, sorted by name.
func (r Root) List(name string) ([]fs.DirEntry, error) {
	dir, err := os.OpenFile(r.resolve(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, withoutPath(err)
}

// Read returns the contents of a regular file of at most limit bytes.
func (r Root) Read(name string, limit int) ([]byte, error) {
	file, err := os.OpenFile(r.resolve(name), os.O_RDONLY|syscall.O_NONBLOCK, 0) // O_NONBLOCK, because opening a named pipe would block
	if err != nil {
		return nil, withoutPath(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, fmt.Errorf("larger than %d KiB", limit>>10)
	}
	return data, withoutPath(err)
}

// resolve follows a link in name's last element as the host would: an absolute
// target starts at the host's root, not at the container's.
func (r Root) resolve(name string) string {
	path := filepath.Join(string(r), name)
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if filepath.IsAbs(target) {
			path = filepath.Join(string(r), filepath.Clean(target))
		} else {
			dir, _ := filepath.Split(path)
			path = dir + target // not Join, which would resolve ".." before following the links in dir
		}
	}
	return path
}

// withoutPath drops the path inside the container from an error, because callers report the path on the host.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
