//go:build linux

// Package host reads and writes the machine's files, and runs its programs.
package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// The paths that more than one step of a join uses.
const (
	Program    = "/opt/mooring/bin/mooring-node"
	Kubelet    = "/opt/mooring/bin/kubelet"
	Kubeconfig = "/etc/kubernetes/kubelet.conf"
	CAFile     = "/etc/kubernetes/pki/ca.crt"
	// ClientCert and ServingCert are where the kubelet keeps its certificates, each with its key.
	ClientCert  = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	ServingCert = "/var/lib/kubelet/pki/kubelet-server-current.pem"

	KubeletConfig = "/var/lib/kubelet/config.yaml"
	// KubeletDropIn sorts last, so that it overrides the drop-ins of a kubelet package.
	KubeletDropIn = UnitDir + "/kubelet.service.d/zz-mooring.conf"
	HostLabels    = "/etc/mooring/labels.d/bootstrap"
	SysctlFile    = "/etc/sysctl.d/90-mooring.conf"
	// RunDir holds what is chosen anew each time that the kubelet starts.
	RunDir = "/run/mooring-node"

	// PartialSuffix marks a file that is being written. It is fixed, so that reset finds what a power cut left.
	PartialSuffix = ".mooring-new"
)

// commandTimeout ends a program that hangs. Importing a large image on a slow disk is the longest that is expected.
const commandTimeout = 15 * time.Minute

// Root is the folder that stands for /. It is empty except in tests.
type Root string

// Path returns where the machine's file is.
func (r Root) Path(name string) string { return string(r) + name }

// Read returns a file's text without the space around it, or "" if it cannot be read.
func (r Root) Read(name string) string {
	content, _ := os.ReadFile(r.Path(name))
	return strings.TrimSpace(string(content))
}

// Exists reports whether there is anything at the path, even a dangling link.
func (r Root) Exists(name string) bool {
	_, err := os.Lstat(r.Path(name))
	return err == nil
}

// Glob returns the machine's paths that match a valid pattern, in order.
func (r Root) Glob(pattern string) []string {
	matches, _ := filepath.Glob(r.Path(pattern))
	for i := range matches {
		matches[i] = strings.TrimPrefix(matches[i], string(r))
	}
	return matches
}

// Write replaces a file so that a power cut leaves either the old content or the new.
func (r Root) Write(name string, mode fs.FileMode, content io.Reader) error {
	return r.replace(name, func(partial string) error {
		file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	})
}

// Symlink makes name a symbolic link, in one step like Write.
func (r Root) Symlink(target, name string) error {
	return r.replace(name, func(partial string) error { return os.Symlink(target, partial) })
}

// Link makes name a second name of a file, in one step like Write.
func (r Root) Link(existing, name string) error {
	return r.replace(name, func(partial string) error { return os.Link(r.Path(existing), partial) })
}

func (r Root) replace(name string, create func(partial string) error) error {
	partial := r.Path(name + PartialSuffix)
	_ = os.Remove(partial) // creating it fails if one is still there
	defer os.Remove(partial)
	if err := create(partial); err != nil {
		return err
	}
	if err := os.Rename(partial, r.Path(name)); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(partial))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Remove deletes a file if it is there.
func (r Root) Remove(name string) error {
	if err := os.Remove(r.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Which returns the path of a program on the PATH, or "".
func Which(name string) string {
	path, _ := exec.LookPath(name)
	return path
}

// Run returns a program's standard output, without the space around it. An error keeps its standard error.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return RunUnbounded(ctx, name, args...)
}

// RunUnbounded is Run for a program that has a deadline of its own.
func RunUnbounded(ctx context.Context, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(stdout)), err
}
