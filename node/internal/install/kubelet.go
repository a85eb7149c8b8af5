//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const staticPodDir = "/etc/kubernetes/manifests"

// kubeletTrees are what the kubelet and its pods fill. Those under /var/lib/kubelet matter where that folder is a disk of its own.
var kubeletTrees = []string{
	"/var/lib/kubelet", "/var/log/pods", "/var/log/containers", "/var/lib/cni", "/usr/libexec/kubernetes", host.RunDir, "/run/mooring-probe", "/run/mooring",
	"/var/lib/kubelet/pki", "/var/lib/kubelet/pods", "/var/lib/kubelet/plugins", "/var/lib/kubelet/plugins_registry",
	"/var/lib/kubelet/pod-resources", "/var/lib/kubelet/device-plugins", "/var/lib/kubelet/checkpoints", "/var/lib/kubelet/image_manager",
	"/var/lib/kubelet/cpu_manager_state", "/var/lib/kubelet/memory_manager_state", "/var/lib/kubelet/dra_manager_state",
	"/var/lib/kubelet/allocated_pods_state", "/var/lib/kubelet/actuated_pods_state",
}

func (i *Installer) installKubelet(ctx context.Context) error {
	i.run.Step("Setting up the kubelet")
	if err := i.Record.AddTrees(kubeletTrees...); err != nil {
		return err
	}
	if err := errors.Join(i.Record.MakeDir(staticPodDir), i.Record.MakeDir(kubeletConfigDir), i.Record.Set(record.NodeName, i.Name)); err != nil {
		return err
	}
	kubeconfig, err := i.kubeconfig()
	if err != nil {
		return err
	}
	// These two are the machine's way into the cluster, so they are replaced even if they were edited.
	if err := i.Record.Put(ctx, host.CAFile, 0o644, strings.NewReader(strings.TrimSpace(i.Settings.Cluster.CA)+"\n"), host.KubeletUnit); err != nil {
		return err
	}
	if err := i.Record.Put(ctx, host.Kubeconfig, 0o600, strings.NewReader(kubeconfig), host.KubeletUnit); err != nil {
		return err
	}

	type file struct {
		name    string
		text    []byte
		restart []host.Unit
	}
	kubelet := []host.Unit{host.KubeletUnit}
	files := []file{
		{name: "/etc/modules-load.d/mooring.conf", text: []byte(strings.Join(modules, "\n") + "\n")},
		{name: host.SysctlFile, text: []byte("net.ipv4.ip_forward = 1\n-net.bridge.bridge-nf-call-iptables = 1\n")},
		{name: host.HostLabels, text: i.hostLabels()},
		// The config names a file that this drop-in makes, so the drop-in comes first.
		{prepareDropIn, kubeletPrepareDropIn(), kubelet},
	}
	if !host.KubeletUnit.Exists(ctx) {
		files = append(files, file{host.KubeletUnit.File(), kubeletUnit(), kubelet})
	}
	for _, f := range files {
		if err := i.putText(ctx, f.name, 0o644, f.text, f.restart...); err != nil {
			return err
		}
	}
	if err := i.ConfigureKubelet(ctx, i.Settings.Cluster.HasApprover); err != nil {
		return err
	}
	if err := i.replaceKubelet(ctx); err != nil {
		return err
	}
	return i.putText(ctx, host.KubeletDropIn, 0o644, i.kubeletDropIn(), host.KubeletUnit)
}

// replaceKubelet keeps the last kubelet until the new one has proved itself: see [ConcludeTrial].
func (i *Installer) replaceKubelet(ctx context.Context) error {
	if i.isDownloaded(join.Kubelet) {
		// If a trial is under way already, the kubelet to go back to is the one from before that.
		if i.Joined && i.Root.Exists(host.Kubelet) && !i.Record.IsSet(record.PreviousKubelet) {
			if err := i.Record.Add(record.Tree, previousKubelet); err != nil {
				return err
			}
			if err := i.Root.Link(host.Kubelet, previousKubelet); err != nil {
				return err
			}
			if err := i.Record.Set(record.PreviousKubelet, i.Record.Get(record.KubeletVersion)); err != nil {
				return err
			}
		}
		if err := i.putProgram(ctx, i.downloaded(string(join.Kubelet)), host.Kubelet, host.KubeletUnit); err != nil {
			return err
		}
	}
	return i.Record.Set(record.KubeletVersion, i.Settings.KubeletVersion)
}

func (i *Installer) hostLabels() []byte {
	var text []byte
	labels := i.Settings.Flags.HostLabels
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text = fmt.Appendf(text, "%s=%s\n", key, labels[key])
	}
	return text
}

func (i *Installer) kubeconfig() (string, error) {
	const name = "mooring"
	server := i.Settings.APIServer()
	const user = "kubelet"
	text, err := yaml.Marshal(clientcmd.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Contexts: []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: name, AuthInfo: user}}},
		Clusters: []clientcmd.NamedCluster{{Name: name, Cluster: clientcmd.Cluster{
			Server: server.URL, TLSServerName: server.TLSServerName, CertificateAuthority: host.CAFile,
		}}},
		AuthInfos: []clientcmd.NamedAuthInfo{{Name: user, AuthInfo: clientcmd.AuthInfo{ClientCertificate: host.ClientCert, ClientKey: host.ClientCert}}},
	})
	return string(text), err
}
