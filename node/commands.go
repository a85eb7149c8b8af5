//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	settings "github.com/mooring-dev/mooring/api/join"
	release "github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/node/internal/bundle"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/install"
	"github.com/mooring-dev/mooring/node/internal/join"
	"github.com/mooring-dev/mooring/node/internal/kube"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/preflight"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
	"github.com/mooring-dev/mooring/node/internal/reset"
	"github.com/mooring-dev/mooring/node/internal/task"
)

const root host.Root = ""

// drainCheckTimeout bounds reset's one question to the cluster, which may be gone.
const drainCheckTimeout = 10 * time.Second

var commands = map[string]func(*invocation, context.Context) error{
	"join":           (*invocation).join,
	"check":          (*invocation).check,
	"upgrade":        (*invocation).join,
	"reset":          (*invocation).reset,
	"support-bundle": (*invocation).supportBundle,
	"downloads":      (*invocation).downloads,
	"version":        (*invocation).version,
	// systemd runs these two.
	"prepare": (*invocation).prepare,
	"watch":   (*invocation).watch,
	// The plugin's pods run these two.
	"delegate-upgrade": func(_ *invocation, ctx context.Context) error { return task.Delegate(ctx, settings.TaskUpgrade) },
	"delegate-reset":   func(_ *invocation, ctx context.Context) error { return task.Delegate(ctx, settings.TaskReset) },
}

var errNotRoot = errors.New("run this as root")

// open reads the machine's record, and adds the checks that this run skips.
func (c *invocation) open() (*machine.Machine, error) {
	if c.script == nil && os.Geteuid() != 0 {
		return nil, errNotRoot
	}
	m, err := machine.Open(root, c.script)
	if err == nil {
		m.Settings.Flags = settings.Flags{Skip: c.skip}.Over(m.Settings.Flags, nil)
	}
	return m, err
}

// lock waits for any other run to end.
func (c *invocation) lock(ctx context.Context) (lock io.Closer, err error) {
	err = c.run.Retry(ctx, func() error {
		if lock, err = record.Lock(root); errors.Is(err, record.ErrLocked) {
			return err
		}
		return progress.Permanent(err)
	})
	return lock, err
}

func (c *invocation) check(ctx context.Context) error {
	c.options.CheckOnly = true
	return c.join(ctx)
}

func (c *invocation) join(ctx context.Context) error {
	if c.options.CheckOnly {
		c.run = c.run.Within(0) // someone is waiting for the answer
	} else if os.Geteuid() == 0 { // preflight reports any other user
		lock, err := c.lock(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	m, err := c.open()
	if err != nil {
		return err
	}
	if c.script == nil {
		// The remembered version may be one that was rolled back.
		m.Settings.KubeletVersion = cmp.Or(m.Record.Get(record.KubeletVersion), m.Settings.KubeletVersion)
	}
	if c.command == "upgrade" {
		if err := c.chooseUpgrade(ctx, m); err != nil {
			return err
		}
	}
	if err := join.Run(ctx, c.run, m, c.options); err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.out, "node/"+m.Name)
	return err
}

// chooseUpgrade sets the kubelet's version. A script names one, and without a script the cluster is asked.
func (c *invocation) chooseUpgrade(ctx context.Context, m *machine.Machine) error {
	if !m.Record.HasCertificate() {
		return errors.New("this machine has not joined, so there is nothing to upgrade")
	}
	if c.script == nil || c.kubeletVersion != "" {
		var info *apiversion.Info
		err := c.run.Retry(ctx, func() (err error) {
			info, err = kube.Get[apiversion.Info](ctx, m.AsNode(), "/version")
			return err
		})
		if err != nil {
			return fmt.Errorf("reading the cluster's version: %w", err)
		}
		server, err := version.ParseGeneric(info.GitVersion)
		if err != nil {
			return fmt.Errorf("reading the cluster's version: %w", err)
		}
		if m.Settings.KubeletVersion, err = settings.ChooseKubelet(c.kubeletVersion, server); err != nil {
			return err
		}
	}
	if c.checksums == "" {
		return nil
	}
	text, err := os.ReadFile(c.checksums)
	var given settings.Flags
	if err == nil {
		given.Checksums, err = m.Settings.ParseChecksums(text)
	}
	if err != nil {
		return fmt.Errorf("--checksums: %w", err)
	}
	m.Settings.Flags = given.Over(m.Settings.Flags, nil)
	return nil
}

func (c *invocation) reset(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	lock, err := c.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	rec, err := record.Open(root)
	if err != nil {
		return err
	}
	if findings := c.undrained(ctx); len(findings) > 0 {
		return preflight.Report(c.run, findings)
	}
	if c.taskDir == "" {
		return reset.Run(ctx, c.run, rec)
	}
	m, err := machine.Open(root, nil)
	if err != nil {
		return err
	}
	reporter, err := task.NewReporter(m.API(), m.Name)
	if err != nil {
		return err
	}
	defer reporter.Close()
	err = reset.Run(ctx, c.run, rec)
	result := task.Result(c.printed.String(), err)
	return errors.Join(err, c.run.Within(time.Minute).Retry(ctx, func() error { return reporter.Report(ctx, result) }))
}

// undrained asks the cluster that the machine joined, whichever a script names. With no answer, reset goes on.
func (c *invocation) undrained(ctx context.Context) []preflight.Finding {
	m, err := machine.Open(root, nil)
	if err != nil || slices.Contains(c.skip, settings.CheckDrained) || c.script != nil && slices.Contains(c.script.Flags.Skip, settings.CheckDrained) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, drainCheckTimeout)
	defer cancel()
	m.Node, err = m.AsNode().Node(ctx, m.Name)
	m.Joined = err == nil
	return preflight.Undrained(m, "A reset")
}

func (c *invocation) supportBundle(ctx context.Context) error {
	m, err := c.open()
	if err != nil {
		return err
	}
	if c.output == "-" {
		return bundle.Write(ctx, c.out, m)
	}
	name := cmp.Or(c.output, "mooring-node-"+m.Name+"-"+time.Now().UTC().Format("20060102-150405")+".tar.gz")
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(bundle.Write(ctx, file, m), file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	c.screen.Linef("Wrote %s. It holds addresses and logs, so read it before you share it.", name)
	return nil
}

func (c *invocation) downloads(context.Context) error {
	s := c.script
	if s == nil {
		m, err := c.open()
		if err != nil {
			return err
		}
		s = &m.Settings
	}
	upstream := settings.Settings{KubeletVersion: s.KubeletVersion}
	for _, arch := range settings.Arches {
		for _, component := range settings.Components {
			download := upstream.Download(component, arch)
			if fmt.Fprintln(c.out, download.Source); download.SHA256 == "" {
				fmt.Fprintln(c.out, download.ChecksumSource())
			}
		}
	}
	return nil
}

func (c *invocation) version(context.Context) error {
	_, err := fmt.Fprintln(c.out, release.String())
	return err
}

func (c *invocation) prepare(ctx context.Context) error {
	m, err := c.open()
	if err != nil {
		return err
	}
	return install.Prepare(ctx, m)
}

func (c *invocation) watch(ctx context.Context) error { return join.Watch(ctx, c.run, root) }
