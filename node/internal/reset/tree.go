//go:build linux

package reset

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/node/internal/host"
)

// removeTree deletes a path with all that is under it, except for the files in keep. It unmounts first, and deletes
// nothing if a mount is busy, because a mounted volume holds users' data.
func removeTree(root host.Root, name string, keep []string) error {
	info, err := os.Lstat(root.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.IsDir() {
		if err := unmountUnder(root.Path(name)); err != nil {
			return fmt.Errorf("%w, so %s was left as it is. Unmount it, and run reset again", err, name)
		}
	}
	return removeExcept(root, name, keep)
}

func removeExcept(root host.Root, name string, keep []string) error {
	if slices.Contains(keep, name) {
		return nil
	}
	if !slices.ContainsFunc(keep, func(kept string) bool { return strings.HasPrefix(kept, name+"/") }) {
		return os.RemoveAll(root.Path(name))
	}
	entries, err := os.ReadDir(root.Path(name))
	for _, entry := range entries {
		err = errors.Join(err, removeExcept(root, path.Join(name, entry.Name()), keep))
	}
	return err
}

func unmountUnder(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	slices.SortFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(b.Mountpoint, a.Mountpoint) }) // deepest first
	// The mounts are made private first, or unmounting under a bind mount would propagate to its source.
	// What fails here is still mounted below.
	for _, mount := range mounts {
		_ = unix.Mount("", mount.Mountpoint, "", unix.MS_PRIVATE|unix.MS_REC, "")
	}
	for _, mount := range mounts {
		_ = unix.Unmount(mount.Mountpoint, unix.UMOUNT_NOFOLLOW)
	}
	if mounts, err = mountinfo.GetMounts(mountinfo.PrefixFilter(dir)); err == nil && len(mounts) > 0 {
		return fmt.Errorf("%s is busy", mounts[len(mounts)-1].Mountpoint)
	}
	return err
}
