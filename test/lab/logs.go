package lab

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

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
	hosts := slices.Collect(maps.Values(l.hosts))
	l.mu.Unlock()
	for _, host := range hosts {
		if node, err := host.Object(context.WithoutCancel(ctx)); err == nil && node.Labels[ProviderLabel] != "" {
			report.WriteString(host.Report(ctx))
		}
	}
	return report.String()
}

// Report describes the host for someone who looks into a failure: its Node, and the end of every log on it.
func (h *Host) Report(ctx context.Context) string {
	ctx = context.WithoutCancel(ctx)
	var report strings.Builder
	if node, err := h.Object(ctx); err == nil {
		fmt.Fprintf(&report, "--- Node %s\nlabels: %v\nannotations: %v\ntaints: %v\n", h.Name, node.Labels, node.Annotations, node.Spec.Taints)
	}
	pods, _ := h.Pods(ctx, "")
	for _, pod := range pods {
		fmt.Fprintf(&report, "pod %s/%s: %s\n", pod.Namespace, pod.Name, podState(&pod))
	}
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

func podState(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	return string(pod.Status.Phase)
}
