package lab

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	tailLines = 20
	tailWidth = 300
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
		report.WriteString(section("kubectl get "+query, table))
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
			report.WriteString(tail(log))
		}
	}
	if h.options.Systemd {
		journal, _ := h.Run(ctx, "journalctl", "--no-pager", "--output=cat")
		report.WriteString(section("journal of "+h.Name, journal))
	}
	return report.String()
}

// PodLogs returns all that a pod's containers have written on this host. It works with the link cut, and behind NAT.
func (h *Host) PodLogs(pod *corev1.Pod) (string, error) {
	logs, _ := filepath.Glob(filepath.Join(h.dir, "root/var/log/pods", pod.Namespace+"_"+pod.Name+"_*", "*/*.log"))
	if len(logs) == 0 {
		return "", fmt.Errorf("%s has no logs of pod %s", h.Name, pod.Name)
	}
	var all strings.Builder
	for _, log := range logs {
		content, err := os.ReadFile(log)
		if err != nil {
			return "", err
		}
		all.Write(content)
	}
	return all.String(), nil
}

func podState(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	return string(pod.Status.Phase)
}

func tail(path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		return section(path, err.Error())
	}
	return section(path, string(content))
}

// section returns the end of a text under a heading, or nothing for no text.
func section(heading, text string) string {
	if text == "" {
		return ""
	}
	lines := strings.Split(strings.TrimSpace(text), "\n")
	var out strings.Builder
	fmt.Fprintf(&out, "--- %s\n", heading)
	for _, line := range lines[max(0, len(lines)-tailLines):] {
		fmt.Fprintf(&out, "%.*s\n", tailWidth, line)
	}
	return out.String()
}
