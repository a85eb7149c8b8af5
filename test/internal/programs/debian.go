package programs

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

//go:embed debian.sh
var debianScript string

// Debian is a plain Debian 12 server for amd64, with cloud-init, sshd and sudo, and nothing of Kubernetes.
type Debian struct {
	// Root is the folder that holds its files.
	Root string
	// Disk is a raw image of the same files, which boots with Kernel and Initrd.
	Disk, Kernel, Initrd string
}

// Debian says where the server is. The folder is named after the script that builds it, so an edit builds it again.
func (s Set) Debian() Debian {
	dir := filepath.Join(s.cache, fmt.Sprintf("debian-12-%.6x", sha256.Sum256([]byte(debianScript))))
	return Debian{Root: dir + "/root", Disk: dir + "/disk", Kernel: dir + "/kernel", Initrd: dir + "/initrd"}
}

// Require reports whether the server is missing.
func (d Debian) Require() error {
	if _, err := os.Stat(d.Disk); err != nil {
		return fmt.Errorf("%s is missing: run `make test-slow`", d.Disk)
	}
	return nil
}

// FetchDebian builds the server unless the cache has it. That takes root.
func (s Set) FetchDebian(ctx context.Context, progress io.Writer) error {
	debian := s.Debian()
	if debian.Require() == nil {
		return nil
	}
	dest := filepath.Dir(debian.Disk)
	fmt.Fprintf(progress, "Building %s (once; a few minutes)\n", dest)
	return publish(dest, func(dir string) error {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		return run(ctx, "bash", "-c", debianScript, "debian.sh", dir)
	})
}
