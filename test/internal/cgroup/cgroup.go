// Package cgroup gives each lab, and each of its hosts, a cgroup subtree of its own. Cgroups outlive namespaces,
// and a subtree can be removed without knowing what a container runtime made in it.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	mountpoint = "/sys/fs/cgroup"

	// A cgroup stays busy for a moment after its last process is killed.
	drainTimeout = 5 * time.Second
	drainPoll    = 20 * time.Millisecond
)

// Hierarchy is a cgroup's place in one hierarchy.
type Hierarchy struct {
	// Controllers is the comma-separated list of a v1 hierarchy, and empty for v2.
	Controllers string
	// Mount is where the hierarchy is mounted.
	Mount string
	// Dir is the cgroup's folder.
	Dir string
}

// Group is one cgroup in every hierarchy of this machine.
type Group []Hierarchy

// Parent returns the group to make a lab under. On v1 that is the caller's own, whose limits then apply.
// On v2 it is the root, because no other cgroup may both hold processes and enable controllers for its children.
func Parent() (Group, error) {
	if _, err := os.Stat(filepath.Join(mountpoint, "cgroup.controllers")); err == nil {
		return Group{{Mount: mountpoint, Dir: mountpoint}}, nil
	}
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var group Group
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		mount := filepath.Join(mountpoint, strings.TrimPrefix(controllers, "name="))
		if controllers == "" {
			mount = filepath.Join(mountpoint, "unified")
		}
		if _, err := os.Stat(filepath.Join(mount, path)); err == nil {
			group = append(group, Hierarchy{Controllers: controllers, Mount: mount, Dir: filepath.Join(mount, path)})
		}
	}
	if len(group) == 0 {
		return nil, errors.New("no cgroup hierarchy is mounted under " + mountpoint)
	}
	return group, nil
}

// Child names a group below g, without making it.
func (g Group) Child(name string) Group {
	child := slices.Clone(g)
	for i := range child {
		child[i].Dir = filepath.Join(child[i].Dir, name)
	}
	return child
}

// Create makes the group, ready for processes and with its parent's controllers.
func (g Group) Create() error {
	for _, h := range g {
		if err := h.create(); err != nil {
			return fmt.Errorf("create cgroup: %w", err)
		}
	}
	return nil
}

func (h Hierarchy) create() error {
	if err := os.Mkdir(h.Dir, 0o755); err != nil {
		return err
	}
	parent := filepath.Dir(h.Dir)
	switch {
	case slices.Contains(strings.Split(h.Controllers, ","), "cpuset"):
		// A new v1 cpuset has no CPUs or memory nodes, and accepts no process until it gets some.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, name))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(h.Dir, name), value, 0); err != nil {
				return err
			}
		}
	case h.Mount == mountpoint:
		// In v2 a controller must be enabled at each level from the root down, and systemd enables only those that it uses.
		available, err := os.ReadFile(filepath.Join(parent, "cgroup.controllers"))
		if err != nil {
			return err
		}
		for name := range strings.FieldsSeq(string(available)) {
			if !slices.Contains([]string{"cpu", "cpuset", "io", "memory", "pids"}, name) {
				continue
			}
			if err := os.WriteFile(filepath.Join(parent, "cgroup.subtree_control"), []byte("+"+name), 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// Remove deletes the group and all below it. It kills nothing, and fails if a process stays.
func (g Group) Remove() error {
	deadline := time.Now().Add(drainTimeout)
	var errs []error
	for _, h := range g {
		errs = append(errs, removeTree(h.Dir, deadline))
	}
	return errors.Join(errs...)
}

func removeTree(dir string, deadline time.Time) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeTree(filepath.Join(dir, entry.Name()), deadline); err != nil {
				return err
			}
		}
	}
	for {
		err := syscall.Rmdir(dir)
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
		time.Sleep(drainPoll)
	}
}

// Unified reports whether the machine has cgroup v2 alone.
func (g Group) Unified() bool { return len(g) == 1 && g[0].Mount == mountpoint }

// Wrap returns a command line that joins the group and then executes argv.
func (g Group) Wrap(argv ...string) []string {
	wrapped := []string{"sh", "-ec", `until [ "$1" = -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"`, "sh"}
	for _, h := range g {
		wrapped = append(wrapped, h.Dir)
	}
	return slices.Concat(wrapped, []string{"--"}, argv)
}
