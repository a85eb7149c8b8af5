//go:build linux

// Package nodetest makes machines out of folders, for tests.
package nodetest

import (
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/test/expect"
)

// Files maps absolute paths to their content.
type Files map[string]string

// New returns a root that holds the files.
func New(t *testing.T, files Files) host.Root {
	t.Helper()
	root := host.Root(t.TempDir())
	Write(t, root, files)
	return root
}

// Write adds files to a root. They are executable, so that some can stand in for programs.
func Write(t *testing.T, root host.Root, files Files) {
	t.Helper()
	for name, content := range files {
		expect.Must(t, os.MkdirAll(filepath.Dir(root.Path(name)), 0o755))
		expect.Must(t, os.WriteFile(root.Path(name), []byte(content), 0o755))
	}
}

//go:embed all:testdata/first-format
var firstFormat embed.FS

// FirstFormat returns a copy of a machine that the Bash script joined an hour ago, without its programs and keys.
// Its flags were --site factory --gate --taint line=7:NoSchedule --label nodeGroup=edge --provider-id metal://press-1
// --host-label example.com/rack=r7,example.com/row=2 --registry-mirror https://registry.example:5000
// --pause-image lab.invalid/pause:1 --cluster-domain corp.example.
func FirstFormat(t *testing.T) host.Root {
	t.Helper()
	root := New(t, Files{host.CAFile: "ca\n", host.ClientCert: "certificate\n", "/usr/local/bin/containerd": "program"})
	recorded, err := fs.Sub(firstFormat, "testdata/first-format")
	expect.Must(t, errors.Join(err, os.CopyFS(root.Path(""), recorded)))
	joined := time.Now().Add(-time.Hour)
	expect.Must(t, filepath.WalkDir(root.Path(""), func(name string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chtimes(name, joined, joined))
	}))
	return root
}

// Run returns a run that prints nothing.
func Run(timeout time.Duration) *progress.Run { return progress.New(screen.New(io.Discard), timeout) }
