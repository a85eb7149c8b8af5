// Package rundir keeps track of what one run of the lab leaves on the machine, a folder and its cgroups,
// and clears up after runs that were killed.
package rundir

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

const prefix = "mooring-lab-"

// Dir is the folder of a run. The run holds a lock on it, which the kernel drops however the run ends.
type Dir struct {
	Path string
	lock *os.File
}

// New makes a folder for this run, after removing the folders that this user's killed runs left.
func New() (*Dir, error) {
	removeAbandoned()
	for {
		path, err := os.MkdirTemp("", prefix)
		if err != nil {
			return nil, err
		}
		dir, err := lockDir(path)
		// Until it is locked, another run can mistake the new folder for an abandoned one and remove it.
		if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.EWOULDBLOCK) {
			return dir, err
		}
	}
}

// Remove deletes the run's cgroups and folder. Its processes must have ended.
func (d *Dir) Remove() error {
	defer d.lock.Close()
	if err := d.removeCgroups(); err != nil {
		return err // the folder stays, so that the next run tries again
	}
	return os.RemoveAll(d.Path)
}

func removeAbandoned() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if ours, _ := filepath.Match(prefix+"[0-9]*", entry.Name()); !ours || !entry.IsDir() {
			continue
		}
		if abandoned, err := lockDir(filepath.Join(os.TempDir(), entry.Name())); err == nil {
			_ = abandoned.Remove() // what cannot be removed now is no reason to refuse a new run
		}
	}
}

func lockDir(path string) (_ *Dir, err error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			lock.Close()
		}
	}()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return nil, os.ErrPermission
	}
	return &Dir{Path: path, lock: lock}, nil
}
