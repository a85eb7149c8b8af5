package lab

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/test/internal/process"
)

// Report describes the cluster for someone who looks into a failure: its nodes, pods and warnings,
// and the logs of the provider's nodes, where the coordinator runs.
func (l *Lab) Report(ctx context.Context) string {
	var report strings.Builder
	for _, query := range []string{"nodes --show-labels", "pods -A -o wide", "events -A --field-selector=type=Warning"} {
		table, err := l.Kubectl(context.WithoutCancel(ctx), strings.Fields("get --request-timeout=5s "+query)...)
		if err != nil {
			table = err.Error()
		}
		report.WriteString(process.Section("kubectl get "+query, table))
	}
	l.mu.Lock()
	machines := slices.Collect(maps.Values(l.machines))
	l.mu.Unlock()
	for _, m := range machines {
		if node, err := m.Object(context.WithoutCancel(ctx)); err == nil && node.Labels[ProviderLabel] != "" {
			report.WriteString(m.report(ctx))
		}
	}
	return report.String()
}

// Report describes the host for someone who looks into a failure: its Node, and the end of every log on it.
func (h *Host) Report(ctx context.Context) string {
	ctx = context.WithoutCancel(ctx)
	var report strings.Builder
	report.WriteString(h.describeNode(ctx))
	for _, pattern := range []string{"*.log", "root/var/log/pods/*/*/*.log"} {
		logs, _ := filepath.Glob(filepath.Join(h.dir, pattern))
		for _, log := range logs {
			report.WriteString(process.Tail(log))
		}
	}
	if h.options.Systemd {
		journal, _ := h.Run(ctx, "journalctl", "--no-pager", "--output=cat")
		report.WriteString(process.Section("journal of "+h.Name, journal))
	}
	return report.String()
}

// Report describes the VM for someone who looks into a failure: its Node, its console, and the end of its logs.
func (v *VM) Report(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	var report strings.Builder
	report.WriteString(v.describeNode(ctx) + process.Tail(v.qemu.LogPath) + process.Tail(v.dhcp.LogPath))
	for _, command := range []string{
		"cat /var/log/cloud-init-output.log", "journalctl -b -u mooring-node", "journalctl -b -u containerd", "journalctl -b -u kubelet",
	} {
		output, err := v.Run(ctx, "sh", "-c", command)
		if err != nil {
			output = err.Error()
		}
		report.WriteString(process.Section(command, output))
	}
	return report.String()
}

func (m *machine) describeNode(ctx context.Context) string {
	var report strings.Builder
	if node, err := m.Object(ctx); err == nil {
		fmt.Fprintf(&report, "--- Node %s\nlabels: %v\nannotations: %v\ntaints: %v\n", m.Name, node.Labels, node.Annotations, node.Spec.Taints)
	}
	pods, _ := m.Pods(ctx, "")
	for _, pod := range pods {
		fmt.Fprintf(&report, "pod %s/%s: %s\n", pod.Namespace, pod.Name, podState(&pod))
	}
	return report.String()
}

func podState(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	return string(pod.Status.Phase)
}
