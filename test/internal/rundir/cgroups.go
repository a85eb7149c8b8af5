package rundir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/mooring-dev/mooring/test/internal/cgroup"
)

// cgroupRecord lists the run's cgroups, one a line.
const cgroupRecord = "cgroups"

// NewCgroup makes a cgroup that is removed along with the folder.
func (d *Dir) NewCgroup() (cgroup.Group, error) {
	parent, err := cgroup.Parent()
	if err != nil {
		return nil, err
	}
	group := parent.Child(filepath.Base(d.Path))
	var record strings.Builder
	for _, hierarchy := range group {
		record.WriteString(hierarchy.Dir + "\n")
	}
	// Record the cgroups before creating them, so that the next run can remove them if this one is killed.
	if err := os.WriteFile(filepath.Join(d.Path, cgroupRecord), []byte(record.String()), 0o600); err != nil {
		return nil, err
	}
	return group, group.Create()
}

func (d *Dir) removeCgroups() error {
	record, err := os.ReadFile(filepath.Join(d.Path, cgroupRecord))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var group cgroup.Group
	for line := range strings.Lines(string(record)) {
		if dir := strings.TrimSuffix(line, "\n"); filepath.Base(dir) == filepath.Base(d.Path) {
			group = append(group, cgroup.Hierarchy{Dir: dir})
		}
	}
	return group.Remove()
}
