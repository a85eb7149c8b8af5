//go:build linux

package install

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/record"
)

// RuntimeTrees are the folders that a containerd of ours fills.
var RuntimeTrees = []string{"/var/lib/containerd", "/run/containerd", "/run/nri", "/opt/containerd"}

func (i *Installer) installRuntime(ctx context.Context) error {
	i.run.Step("Setting up containerd")
	for _, step := range []func(context.Context) error{i.installRunc, i.installContainerd, i.configureContainerd, i.installCNIPlugins} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := Start(ctx, i.Record, host.ContainerdUnit); err != nil {
		return err
	}
	return i.importImages(ctx)
}

func (i *Installer) installRunc(ctx context.Context) error {
	if !i.isDownloaded(join.Runc) {
		return nil
	}
	if err := i.putProgram(ctx, i.downloaded(string(join.Runc)), runcProgram); err != nil {
		return err
	}
	return i.Record.SetInstalled(join.Runc, i.Download(join.Runc).Version)
}

func (i *Installer) installContainerd(ctx context.Context) error {
	if !i.isDownloaded(join.Containerd) {
		return nil
	}
	unpacked, err := i.unpack(join.Containerd)
	if err != nil {
		return err
	}
	if i.Root.Exists(containerd.Program) && !i.WritesRuntimeConfig(ctx) {
		// The user's config may hold what the new release refuses, and then no pod would start after the restart.
		if err := i.tryContainerd(ctx, filepath.Join(unpacked, "containerd")); err != nil {
			i.run.Linef("    warning: containerd is not upgraded, because %s refuses your config: %s", i.Download(join.Containerd).Version, err)
			return nil
		}
	}
	if host.Which("containerd") == "" {
		if err := i.Record.AddTrees(RuntimeTrees...); err != nil {
			return err
		}
	}
	return i.putPrograms(ctx, join.Containerd, unpacked, containerd.Program, host.ContainerdUnit)
}

// tryContainerd has a new containerd read the config. It runs from beside our programs, because /var may be mounted noexec.
func (i *Installer) tryContainerd(ctx context.Context, program string) error {
	trial := path.Join(path.Dir(host.Program), "containerd")
	defer i.Root.Remove(trial) //nolint:errcheck // reset removes it otherwise
	if err := i.putProgram(ctx, program, trial); err != nil {
		return err
	}
	_, err := containerd.Read(ctx, i.Root.Path(trial))
	return err
}

func (i *Installer) configureContainerd(ctx context.Context) error {
	program := host.Which("containerd")
	if i.WritesRuntimeConfig(ctx) {
		bounded, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
		if err != nil {
			return err
		}
		config, err := containerd.Render(ctx, program, containerd.Options{PauseImage: i.Settings.Flags.PauseImage, RestrictOOMScore: bounded == 0})
		if err != nil {
			return err
		}
		if err := i.putText(ctx, containerd.ConfigFile, 0o644, config, host.ContainerdUnit); err != nil {
			return err
		}
	}
	var err error
	if i.runtime, err = containerd.Read(ctx, program); err != nil {
		return fmt.Errorf("containerd cannot read its config: %w", err)
	}
	if err := i.configureRegistryMirror(ctx); err != nil {
		return err
	}
	if host.ContainerdUnit.Exists(ctx) {
		return nil
	}
	return i.putText(ctx, host.ContainerdUnit.File(), 0o644, containerdUnit(program), host.ContainerdUnit)
}

func (i *Installer) configureRegistryMirror(ctx context.Context) error {
	name, mirror := i.runtime.HostsDir+containerd.HostsFile, i.Settings.Flags.RegistryMirror
	switch {
	case mirror == "" && i.Record.Owns(name):
		return i.Root.Remove(name)
	case mirror == "" || i.runtime.HostsDir == "":
		return nil
	}
	hosts, err := containerd.RenderHosts(mirror)
	if err != nil {
		return err
	}
	return i.putText(ctx, name, 0o600, hosts)
}

func (i *Installer) installCNIPlugins(ctx context.Context) error {
	if err := i.Record.MakeDir(i.runtime.CNIConfDir); err != nil || !i.isDownloaded(join.CNIPlugins) {
		return err
	}
	unpacked, err := i.unpack(join.CNIPlugins)
	if err != nil {
		return err
	}
	return i.putPrograms(ctx, join.CNIPlugins, unpacked, i.loopbackPlugin())
}

func (i *Installer) importImages(ctx context.Context) error {
	for n, source := range i.Settings.Flags.ImageArchives {
		if _, err := os.Stat(i.downloadedImage(n)); err != nil {
			continue // an earlier run imported it
		}
		// A containerd that is not of Type=notify may not be listening yet.
		if err := i.run.Retry(ctx, func() error { return i.runtime.Answers(ctx) }); err != nil {
			return err
		}
		if err := i.runtime.Import(ctx, i.downloadedImage(n)); err != nil {
			return fmt.Errorf("importing %s: %w", join.RedactURL(source), err)
		}
		unix.Sync() // containerd does not sync what it unpacks
		if err := i.Record.Add(record.Imported, archiveID(i.Root, i.Settings.Flags.ImageArchive(source))); err != nil {
			return err
		}
	}
	return nil
}

// unpack extracts the programs of a downloaded .tar.gz, without their folders, and returns where they are.
func (i *Installer) unpack(component join.Component) (string, error) {
	file, err := os.Open(i.downloaded(string(component)))
	if err != nil {
		return "", err
	}
	defer file.Close()
	dir := file.Name() + ".d"
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	unzipped, err := gzip.NewReader(file)
	for archive := tar.NewReader(unzipped); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil && header.Typeflag == tar.TypeReg && header.Mode&0o100 != 0 {
			err = extract(archive, filepath.Join(dir, path.Base(header.Name)))
		}
	}
	if !errors.Is(err, io.EOF) {
		return "", fmt.Errorf("unpacking %s: %w", i.Download(component).Path, err)
	}
	return dir, nil
}

func extract(content io.Reader, name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// putPrograms installs the unpacked programs beside main, but for those that someone else has put there.
// main is installed last, because a later run assumes that all are there if it is.
func (i *Installer) putPrograms(ctx context.Context, component join.Component, unpacked, main string, restart ...host.Unit) error {
	programs, err := os.ReadDir(unpacked)
	if err != nil {
		return err
	}
	for _, program := range programs {
		if to := path.Join(path.Dir(main), program.Name()); to != main && (!i.Root.Exists(to) || i.Record.Owns(to)) {
			if err := i.putProgram(ctx, filepath.Join(unpacked, program.Name()), to); err != nil {
				return err
			}
		}
	}
	if err := i.putProgram(ctx, filepath.Join(unpacked, path.Base(main)), main, restart...); err != nil {
		return fmt.Errorf("installing from %s: %w", i.Download(component).Path, err)
	}
	return i.Record.SetInstalled(component, i.Download(component).Version)
}
