//go:build linux

// Package reset removes from a machine what a join put there and nobody has changed, and names what stays.
package reset

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/firewall"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/network"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

// runtimePaths are the starts of the paths that containerd needs in order to run other programs' containers.
var runtimePaths = []string{
	containerd.Program, "/usr/local/bin/ctr", "/usr/local/sbin/runc", path.Dir(containerd.ConfigFile), host.ContainerdUnit.File(),
	"/var/lib/containerd", "/run/containerd", "/run/nri", "/opt/containerd", "/opt/cni", "/etc/cni", "/var/lib/cni",
}

type resetter struct {
	*record.Record
	run *progress.Run
	// keepRuntime is set if containerd holds what is not the kubelet's.
	keepRuntime bool
	// stays says what is left on the machine, and why.
	stays []string
}

// Run resets the machine. It asks nothing of the cluster, and can be run again after a failure.
func Run(ctx context.Context, run *progress.Run, rec *record.Record) error {
	if rec.IsEmpty() {
		run.Linef("mooring-node has installed nothing here.")
		return errors.Join(os.RemoveAll(rec.Root.Path(record.Dir)), rec.Root.Remove(record.LockFile))
	}
	r := &resetter{Record: rec, run: run}
	name := rec.Get(record.NodeName)
	for _, step := range []func(context.Context) error{r.stop, r.removeRules, r.removeFiles} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if len(r.stays) > 0 {
		run.Linef("These stay:")
	}
	for _, line := range r.stays {
		run.Linef("    %s", line)
	}
	run.Linef("Done. The kernel's modules, IPv4 forwarding and the empty tables of iptables stay until the next boot.")
	if name != "" {
		run.Linef("Now remove the Node: kubectl delete node %s", name)
	}
	return nil
}

func (r *resetter) keep(format string, args ...any) {
	r.stays = append(r.stays, fmt.Sprintf(format, args...))
}

// ranKubelet reports whether the kubelet on this machine is, or was about to be, ours.
func (r *resetter) ranKubelet() bool { return r.Has(record.File, host.CAFile) }

func (r *resetter) stop(ctx context.Context) error {
	r.run.Step("Stopping the kubelet and its pods")
	if err := r.Begin(); err != nil {
		return err
	}
	// A unit is missing if a join or an earlier reset was interrupted, so failures to stop one are not errors.
	_ = host.WatchUnit.Do(ctx, "stop")
	if r.ranKubelet() {
		_ = host.KubeletUnit.Do(ctx, "stop")
	}
	if err := r.removePods(ctx); err != nil {
		return err
	}
	for _, name := range r.List(record.Enabled) {
		if unit := host.Unit(name); unit != host.ContainerdUnit || !r.keepRuntime {
			_ = unit.Do(ctx, "disable", "--now")
			_ = unit.Do(ctx, "reset-failed")
		}
	}
	if r.ranKubelet() {
		_ = host.Unit("kubepods.slice").Do(ctx, "stop")
	}
	return nil
}

// removePods removes only the kubelet's containers, and finds out whether containerd serves anything else.
func (r *resetter) removePods(ctx context.Context) error {
	program, ours := host.Which("containerd"), r.Has(record.File, containerd.Program)
	if program == "" || host.Which("ctr") == "" || !host.ContainerdUnit.Exists(ctx) || !ours && !r.ranKubelet() {
		return nil
	}
	config, err := containerd.Read(ctx, program)
	if err == nil {
		err = host.ContainerdUnit.Do(ctx, "start")
	}
	if err != nil {
		r.keepRuntime = true
		r.keep("containerd, its data and any pods that still run: it does not start, so what it holds is unknown (%v)", err)
		return nil
	}
	if err := r.run.Await(ctx, "the pods to end", func() error { return config.KillPods(ctx) }); err != nil {
		return err
	}
	if err := config.DeletePods(ctx); err != nil {
		return err
	}
	if err := r.run.Await(ctx, "the pods' shims to end", config.KillShims); err != nil {
		return err
	}
	others, err := config.OtherNamespaces(ctx)
	switch {
	case err != nil:
		return err
	case !ours:
		r.keep("containerd and its images: it was there before the join")
	case len(others) > 0:
		r.keepRuntime = true
		r.keep("containerd, runc, the CNI plugins and containerd's data: other programs use its namespaces %s", strings.Join(others, ", "))
	case program != containerd.Program || r.Changed(program):
		r.keepRuntime = true
		r.keep("containerd, runc, the CNI plugins and containerd's data: %s is not the program that was installed", program)
	}
	return nil
}

func (r *resetter) removeRules(ctx context.Context) error {
	if !r.ranKubelet() {
		return nil
	}
	r.run.Step("Removing kube-proxy's and the kubelet's rules")
	left, err := firewall.RemoveKubernetesRules(ctx)
	if r.stays = append(r.stays, left...); err != nil {
		r.keep("some of those rules, until the next boot: %v", err)
	}
	if err := footprint.Remove(r.Root.Path("/")); err != nil {
		r.keep("some of the pod network's devices and rules, until the next boot: %v", err)
	}
	links, err := net.Interfaces()
	for _, link := range links {
		if network.IsClusterLink(link.Name) {
			r.keep("the link %s, until the next boot: it is the CNI's", link.Name)
		}
	}
	return err
}

func (r *resetter) isKept(name string) bool {
	return r.keepRuntime && slices.ContainsFunc(runtimePaths, func(start string) bool { return strings.HasPrefix(name, start) })
}

func (r *resetter) removeFiles(ctx context.Context) error {
	r.run.Step("Removing what was installed")
	files := slices.DeleteFunc(r.List(record.File), r.isKept)
	// The kubelet may have rewritten its kubeconfig, which is of no use without the certificate.
	changed := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return name == host.Kubeconfig || !r.Changed(name) })
	for _, tree := range slices.DeleteFunc(r.List(record.Tree), r.isKept) {
		if err := removeTree(r.Root, tree, changed); err != nil {
			return err
		}
	}
	// This program goes last, so that it is there to run again after a failure.
	files = append(slices.DeleteFunc(files, func(name string) bool { return name == host.Program }), host.Program)
	for _, name := range files {
		if err := r.removeFile(ctx, name, slices.Contains(changed, name)); err != nil {
			return err
		}
	}
	for _, dir := range slices.DeleteFunc(r.List(record.Folder), r.isKept) {
		entries, _ := os.ReadDir(r.Root.Path(dir))
		for _, entry := range entries {
			if name := path.Join(dir, entry.Name()); !r.Has(record.Folder, name) && !slices.Contains(changed, name) && !r.isKept(name) {
				r.keep("%s: something else put it there", name)
			}
		}
		_ = os.Remove(r.Root.Path(dir)) // it stays if it is not empty
	}
	if err := host.ReloadUnits(ctx); err != nil {
		return err
	}
	// A containerd that stays must drop the pods' state, and our config if that is gone. Its other containers survive a restart.
	if r.ranKubelet() {
		_ = host.ContainerdUnit.Do(ctx, "try-restart")
	}
	return errors.Join(os.Remove(r.Root.Path(record.Ledger)), os.RemoveAll(r.Root.Path(record.Dir)), r.Root.Remove(record.LockFile))
}

// removeFile deletes a file of ours, and puts back the one that it replaced.
func (r *resetter) removeFile(ctx context.Context, name string, changed bool) error {
	if err := r.Root.Remove(name + host.PartialSuffix); err != nil {
		return err
	}
	original, restoreAs := record.Replaced+name, name
	if changed {
		restoreAs += ".before-mooring"
		r.keep("%s: it has been changed since it was installed", name)
	} else if err := r.Root.Remove(name); err != nil {
		return err
	}
	if !r.Root.Exists(original) {
		return nil
	}
	if changed {
		r.keep("%s: it is the file that was there before the join", restoreAs)
	}
	_, err := host.Run(ctx, "cp", "-a", "--", r.Root.Path(original), r.Root.Path(restoreAs))
	return err
}
