package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/kubelet"
)

// These limits keep the archive small enough to attach to a ticket, and the wait short, in a cluster of any size.
const (
	maxLogNodes = 50
	maxLogLines = 2000
	maxLogBytes = 1 << 20
	logsTimeout = 20 * time.Second
)

// Node is a node whose logs are wanted.
type Node struct {
	Name    string
	Offline bool
}

// pod is one of Mooring's pods, with the logs that it has.
type pod struct {
	name        string
	coordinator bool
	logs        []corev1.PodLogOptions
}

func (b *Bundle) addPod(encoded []byte) error {
	var object corev1.Pod
	if err := json.Unmarshal(encoded, &object); err != nil {
		return err
	}
	p := pod{name: object.Name, coordinator: object.Labels[api.LabelAppName] == api.CoordinatorName}
	for _, container := range object.Spec.Containers {
		p.logs = append(p.logs, corev1.PodLogOptions{Container: container.Name})
	}
	for _, status := range object.Status.ContainerStatuses {
		if status.LastTerminationState.Terminated != nil {
			p.logs = append(p.logs, corev1.PodLogOptions{Container: status.Name, Previous: true})
		}
	}
	b.pods[object.Spec.NodeName] = append(b.pods[object.Spec.NodeName], p)
	return nil
}

// readLogs reads from all of the chosen nodes at once, so that those behind NAT share one wait.
func (b *Bundle) readLogs(ctx context.Context, nodes []Node) {
	ctx, cancel := context.WithTimeout(ctx, logsTimeout)
	defer cancel()
	var (
		reading        sync.WaitGroup
		tried, skipped int
	)
	for _, node := range nodes {
		switch pods := b.pods[node.Name]; {
		case len(pods) == 0:
		case node.Offline:
			b.Miss(Gap{"the logs on " + node.Name, "the node is offline", true})
		case tried < maxLogNodes || slices.ContainsFunc(pods, func(p pod) bool { return p.coordinator }):
			tried++
			reading.Go(func() { b.readLogsOn(ctx, node.Name, pods) })
		default:
			skipped++
		}
	}
	reading.Wait()
	if skipped > 0 {
		b.Miss(Gap{fmt.Sprintf("the logs on %d more nodes", skipped), fmt.Sprintf("a bundle takes those of %d nodes: choose them with --node", maxLogNodes), true})
	}
}

func (b *Bundle) readLogsOn(ctx context.Context, node string, pods []pod) {
	client := b.client.CoreV1().Pods(b.namespace)
	if err := kubelet.Reach(ctx, client, pods[0].name, pods[0].logs[0].Container); err != nil && !errors.Is(err, kubelet.ErrNotTried) {
		b.Miss(Gap{"the logs on " + node, "the API server cannot reach the kubelet: " + err.Error(), true})
		return
	}
	for _, p := range pods {
		for _, options := range p.logs {
			name := fmt.Sprintf("logs/%s/%s.%s.log", node, p.name, options.Container)
			if options.Previous {
				name = strings.TrimSuffix(name, ".log") + ".previous.log"
			}
			options.TailLines, options.LimitBytes, options.Timestamps = new(int64(maxLogLines)), new(int64(maxLogBytes)), true
			result := client.GetLogs(p.name, &options).Do(ctx)
			if err := result.Error(); err != nil {
				b.Miss(Gap{name, err.Error(), true})
				continue
			}
			raw, _ := result.Raw() // the error was nil
			log := string(raw)
			if len(log) >= maxLogBytes { // a line that was cut may end in half a secret, which no longer matches
				log = log[:strings.LastIndexByte(log[:maxLogBytes], '\n')+1]
			}
			b.Add(name, log)
		}
	}
}
