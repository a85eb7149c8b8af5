//go:build linux

package record

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/mooring-dev/mooring/node/internal/host"
)

// MakeDir makes a folder and its parents, and records each one that it makes.
func (r *Record) MakeDir(name string) error {
	if r.Root.Exists(name) {
		return nil
	}
	if err := r.MakeDir(path.Dir(name)); err != nil {
		return err
	}
	if err := r.Add(Folder, name); err != nil {
		return err
	}
	return os.Mkdir(r.Root.Path(name), 0o755)
}

// Put writes a file and records it as ours. A file of someone else's at that path is first copied to Replaced.
// If the content changes, the units are marked for a restart.
func (r *Record) Put(ctx context.Context, name string, mode fs.FileMode, content io.ReadSeeker, restart ...host.Unit) error {
	sum, err := SHA256(content)
	if err != nil {
		return err
	}
	if _, err := content.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := r.MakeDir(path.Dir(name)); err != nil {
		return err
	}
	if !r.Has(File, name) && r.Root.Exists(name) {
		if err := os.MkdirAll(r.Root.Path(Replaced+path.Dir(name)), 0o700); err != nil {
			return err
		}
		if _, err := host.Run(ctx, "cp", "-a", "--", r.Root.Path(name), r.Root.Path(Replaced+name)); err != nil {
			return err
		}
	}
	// Earlier checksums stay, so the file is still ours if the power fails before it is replaced.
	if err := r.add(entry{File, name}, entry{checksum, sum + " " + name}); err != nil {
		return err
	}
	if present, _ := r.sum(name); present == sum {
		return nil
	}
	if err := r.MarkRestart(restart...); err != nil {
		return err
	}
	return r.Root.Write(name, mode, content)
}

// Adopt records as ours a file that something else wrote for us.
func (r *Record) Adopt(name string) error {
	sum, err := r.sum(name)
	if err != nil {
		return err
	}
	return r.add(entry{File, name}, entry{checksum, sum + " " + name})
}

// MarkRestart notes on disk that units must restart, so that an interruption does not lose it.
func (r *Record) MarkRestart(units ...host.Unit) error {
	for _, unit := range units {
		if err := r.Set(Restart(unit), ""); err != nil {
			return err
		}
	}
	return nil
}
