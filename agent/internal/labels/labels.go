// Package labels reads the host's labels: the key=value lines of the files in
// /etc/mooring/labels.d.
package labels

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
)

const (
	dir = "etc/mooring/labels.d"
	// maxFileBytes leaves ample room for comments besides the 16 KiB of labels.
	maxFileBytes = 1 << 20
	maxWarnings  = 10
	// maxBadLines bounds the agent's memory. A folder with more holds something other than labels.
	maxBadLines = 1000
	// maxLabels is more than can fit in the facts. It stops a huge file before all of it is in memory.
	maxLabels = facts.MaxLabelBytes / len(`"k":"",`)
)

// Result holds the labels of all files, and the problems found in them.
type Result struct {
	// Labels is nil when they are unknown, and Warnings then says why.
	Labels   map[string]string
	Warnings []string

	badLines []badLine
	// spoiled holds the first word of each bad line, unless a later good line has that word as its key.
	spoiled map[string]bool
}

func unknown(err error) Result {
	return Result{Warnings: []string{err.Error() + "; the host's labels are unknown until that is fixed, and none is removed"}}
}

func checkSize(labels map[string]string) error {
	if encoded, _ := json.Marshal(labels); len(encoded) > facts.MaxLabelBytes { // strings always encode
		return fmt.Errorf("labels.d: the labels take %d bytes, over the limit of %d KiB", len(encoded), facts.MaxLabelBytes>>10)
	}
	return nil
}

// Reader returns a function that reads the labels, and gives up if that hangs.
func Reader(root hostfs.Root) func() Result {
	read := hostfs.WithTimeout(hostfs.Timeout, func() (Result, error) { return readDir(root) })
	return func() Result {
		result, err := read()
		if err != nil {
			return unknown(err)
		}
		return result
	}
}

// readDir fails if any file cannot be read, because a partial result would remove that file's labels from the Node.
func readDir(root hostfs.Root) (Result, error) {
	result := Result{Labels: map[string]string{}, spoiled: map[string]bool{}}
	entries, err := root.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return result, root.Check()
	}
	if err != nil {
		return Result{}, fmt.Errorf("labels.d: %w", err)
	}

	skipped, setAt := 0, map[string]string{}
	warn := func(place, problem string) {
		if len(result.Warnings) == maxWarnings {
			skipped++
			return
		}
		result.Warnings = append(result.Warnings, place+": "+problem)
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if ignored(entry.Name()) {
			continue
		}
		if info, err := root.Stat(name); err == nil && info.IsDir() {
			continue
		}
		data, err := root.Read(name, maxFileBytes)
		if err != nil {
			return Result{}, fmt.Errorf("labels.d/%s: %w", entry.Name(), err)
		}
		content, err := decode(data)
		if err != nil {
			return Result{}, fmt.Errorf("labels.d/%s: %w", entry.Name(), err)
		}
		for l := range parse(content) {
			place := fmt.Sprintf("labels.d/%s:%d", entry.Name(), l.number)
			if l.err != nil {
				if len(result.badLines) == maxBadLines {
					return Result{}, fmt.Errorf("%s: over %d lines are not labels", place, maxBadLines)
				}
				warn(place, l.err.Error())
				bad := newBadLine(entry.Name(), l)
				result.badLines, result.spoiled[bad.firstWord] = append(result.badLines, bad), true
				continue
			}
			delete(result.spoiled, l.key)
			if earlier, ok := result.Labels[l.key]; ok && earlier != l.value {
				warn(place, fmt.Sprintf("overrides %s from %s", l.key, setAt[l.key]))
			}
			result.Labels[l.key], setAt[l.key] = l.value, place
			if len(result.Labels) > maxLabels {
				return Result{}, fmt.Errorf("%s: the labels are over the limit of %d KiB", place, facts.MaxLabelBytes>>10)
			}
		}
	}
	if skipped > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("labels.d: %d more warnings", skipped))
	}
	return result, checkSize(result.Labels)
}

var backupExtensions = []string{
	".bak", ".backup", ".old", ".orig", ".rej", ".save", ".swp", ".swo", ".swx", ".tmp", ".rpmnew", ".rpmsave", ".rpmorig",
}

// ignored reports whether a file is hidden, or is a backup that an editor or a package manager left.
func ignored(name string) bool {
	ext := strings.ToLower(path.Ext(name))
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		slices.Contains(backupExtensions, ext) || strings.HasPrefix(ext, ".dpkg-") || strings.HasPrefix(ext, ".ucf-")
}
