//go:build linux

// Package install puts containerd, the kubelet and their settings on the machine. Each step can be repeated, and
// leaves a machine that boots if the power fails in the middle of it.
package install

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const runcProgram = "/usr/local/sbin/runc"

// Installer installs what the machine's settings ask for.
type Installer struct {
	*machine.Machine
	run *progress.Run
	// needed lists the components to download, and kubelet is the path that the kubelet will have.
	needed  []join.Component
	kubelet string
	runtime containerd.Config
}

// New works out what is missing or out of date. It changes nothing.
func New(ctx context.Context, run *progress.Run, m *machine.Machine) *Installer {
	i := &Installer{Machine: m, run: run, kubelet: host.Kubelet, runtime: containerd.Default()}
	if program := host.Which("containerd"); program != "" && !m.WritesRuntimeConfig(ctx) {
		if config, err := containerd.Read(ctx, program); err == nil { // preflight reports the error
			i.runtime = config
		}
	}
	if theirs := host.Which("kubelet"); theirs != "" && !m.Root.Exists(host.Kubelet) {
		if banner, _ := host.Run(ctx, theirs, "--version"); banner == "Kubernetes "+m.Settings.KubeletVersion {
			i.kubelet = theirs
		}
	}
	if i.kubelet == host.Kubelet && (!m.Root.Exists(host.Kubelet) || m.Record.Get(record.KubeletVersion) != m.Settings.KubeletVersion) {
		i.needed = append(i.needed, join.Kubelet)
	}
	for _, c := range []struct {
		component join.Component
		program   string
	}{{join.Containerd, host.Which("containerd")}, {join.Runc, host.Which("runc")}, {join.CNIPlugins, i.loopbackPlugin()}} {
		missing := c.program == "" || !m.Root.Exists(c.program)
		// The CNI plugins are never upgraded, because the cluster's CNI replaces those that it needs.
		if missing || c.component != join.CNIPlugins && m.Record.Owns(c.program) && i.isBehind(c.component) {
			i.needed = append(i.needed, c.component)
		}
	}
	return i
}

func (i *Installer) loopbackPlugin() string { return path.Join(i.runtime.CNIDirs[0], "loopback") }

func (i *Installer) isBehind(component join.Component) bool {
	installed, err := version.ParseGeneric(i.Record.Installed(component))
	return err != nil || installed.LessThan(version.MustParseGeneric(i.Download(component).Version))
}

// Changes describes what the run would change on a machine that has run before.
func (i *Installer) Changes() []string {
	if i.Remembered == nil {
		return nil
	}
	changes := i.Settings.Flags.Changes(i.Remembered.Flags)
	if was, is := i.Remembered.APIServer().URL, i.Settings.APIServer().URL; was != is {
		changes = append(changes, fmt.Sprintf("API address: %s -> %s", was, is))
	}
	if was := i.Record.Address(); was.IsValid() && len(i.Addresses) > 0 && was != i.Addresses[0] {
		changes = append(changes, fmt.Sprintf("node address: %s -> %s", was, i.Addresses[0]))
	}
	for _, component := range i.needed {
		was := i.Record.Installed(component)
		if component == join.Kubelet {
			was = i.Record.Get(record.KubeletVersion)
		}
		changes = append(changes, fmt.Sprintf("%s: %s -> %s", component, cmp.Or(was, "unknown"), i.Download(component).Version))
	}
	return changes
}

// Install fetches and verifies all that is needed, and only then installs it. It starts containerd, but not the kubelet.
func (i *Installer) Install(ctx context.Context) error {
	downloads := i.Root.Path(record.Downloads)
	if err := os.RemoveAll(downloads); err != nil {
		return err
	}
	if err := os.Mkdir(downloads, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(downloads)
	for _, step := range []func(context.Context) error{i.download, i.installSelf, i.installRuntime, i.installKubelet} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (i *Installer) download(ctx context.Context) error {
	i.run.Step("Downloading what is missing")
	f := fetcher{run: i.run, transport: http.DefaultTransport, stallTimeout: time.Minute}
	for _, component := range i.needed {
		if err := f.fetch(ctx, i.Download(component), i.downloaded(string(component))); err != nil {
			return err
		}
	}
	for n, source := range i.Settings.Flags.ImageArchives {
		archive := i.Settings.Flags.ImageArchive(source)
		if i.Record.Has(record.Imported, archiveID(i.Root, archive)) {
			continue
		}
		if err := f.fetch(ctx, archive, i.downloadedImage(n)); err != nil {
			return err
		}
	}
	return nil
}

// archiveID tells one content of an image archive from another, as far as that is known without fetching it.
func archiveID(root host.Root, archive join.Download) string {
	id := strconv.Quote(join.RedactURL(archive.Source)) + " " + archive.SHA256
	if info, err := os.Stat(root.Path(archive.Source)); err == nil && archive.IsLocal() {
		id += " " + info.ModTime().UTC().Format(time.RFC3339Nano)
	}
	return id
}

func (i *Installer) downloaded(name string) string {
	return i.Root.Path(path.Join(record.Downloads, name))
}

func (i *Installer) downloadedImage(n int) string { return i.downloaded("image-" + strconv.Itoa(n)) }

func (i *Installer) isDownloaded(component join.Component) bool {
	_, err := os.Stat(i.downloaded(string(component)))
	return err == nil
}

// installSelf stores the settings and this program, which from then on can finish or undo what a power cut interrupts.
func (i *Installer) installSelf(ctx context.Context) error {
	if err := i.Record.Remember(i.Settings); err != nil {
		return err
	}
	if len(i.Addresses) > 0 {
		if err := i.Record.SetAddress(i.Addresses[0]); err != nil {
			return err
		}
	}
	if err := i.putProgram(ctx, "/proc/self/exe", host.Program, host.WatchUnit); err != nil {
		return err
	}
	if err := i.putText(ctx, host.WatchUnit.File(), 0o644, watchUnit(), host.WatchUnit); err != nil {
		return err
	}
	return Start(ctx, i.Record, host.WatchUnit)
}

func (i *Installer) putProgram(ctx context.Context, from, to string, restart ...host.Unit) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return i.Record.Put(ctx, to, 0o755, file, restart...)
}

// putText writes a file, unless it is one of ours that the user has changed.
func (i *Installer) putText(ctx context.Context, name string, mode fs.FileMode, text []byte, restart ...host.Unit) error {
	if i.Record.Changed(name) && i.Root.Read(name) != strings.TrimSpace(string(text)) {
		i.run.Linef("    %s has been edited, and is kept as it is. Delete it to have it written again.", name)
		return nil
	}
	return i.Record.Put(ctx, name, mode, bytes.NewReader(text), restart...)
}

// Start enables and starts a unit, or restarts it if its files have changed.
func Start(ctx context.Context, rec *record.Record, unit host.Unit) error {
	verb := "start"
	// Reload only if something changed, because a daemon-reload can take the GPUs away from running containers.
	if rec.IsSet(record.Restart(unit)) {
		verb = "restart"
		if unit.Property(ctx, "NeedDaemonReload") != "no" || !unit.Exists(ctx) {
			if err := host.ReloadUnits(ctx); err != nil {
				return err
			}
		}
	}
	if unit.Do(ctx, "is-enabled") != nil {
		if err := rec.Add(record.Enabled, string(unit)); err != nil {
			return err
		}
		if err := unit.Do(ctx, "enable"); err != nil {
			return err
		}
		unix.Sync() // systemctl does not sync the link that it made
	}
	if err := unit.Do(ctx, verb); err != nil {
		return err
	}
	return rec.Clear(record.Restart(unit))
}
