package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
)

// InstallMooring applies manifests/install.yaml as it is shipped, and waits until a coordinator is ready.
// It needs [Options.Mooring] and a node whose ClusterIPs work.
func (l *Lab) InstallMooring(ctx context.Context) error {
	if _, err := l.Kubectl(ctx, "apply", "--filename", l.Checkout("manifests/install.yaml")); err != nil {
		return err
	}
	return l.awaitCoordinator(ctx)
}

// awaitCoordinator waits until a coordinator is ready.
func (l *Lab) awaitCoordinator(ctx context.Context) error {
	return expect.Wait(ctx, "the coordinator", func(ctx context.Context) error {
		deployment, err := l.Client.AppsV1().Deployments(api.DefaultNamespace).Get(ctx, api.CoordinatorName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if deployment.Status.ReadyReplicas == 0 {
			return fmt.Errorf("none of its %d replicas is ready", deployment.Status.Replicas)
		}
		return nil
	})
}

// AwaitVersion waits for the rollout of the agents and the coordinators, and then until each of their pods reports
// this version in its metrics. It asks the coordinators from a host, and each agent from its own node.
func (l *Lab) AwaitVersion(ctx context.Context, from *Host, version string) error {
	_, err := l.Kubectl(ctx, "rollout", "status", "--namespace="+api.DefaultNamespace, "--timeout=5m",
		"deployment/"+api.CoordinatorName, "daemonset/"+api.AgentName)
	if err != nil {
		return err
	}
	return expect.Wait(ctx, "the programs to report version "+version, func(ctx context.Context) error {
		return errors.Join(l.checkVersion(ctx, from, api.AgentName, "10359", version), l.checkVersion(ctx, from, api.CoordinatorName, "8080", version))
	})
}

func (l *Lab) checkVersion(ctx context.Context, from *Host, program, port, version string) error {
	pods, err := l.Client.CoreV1().Pods(api.DefaultNamespace).List(ctx, metav1.ListOptions{LabelSelector: api.LabelAppName + "=" + program})
	if err != nil {
		return err
	}
	if len(pods.Items) == 0 {
		return fmt.Errorf("%s has no pods", program)
	}
	for _, pod := range pods.Items {
		client, ip := &from.machine, pod.Status.PodIP
		if pod.Spec.HostNetwork {
			if client, ip = l.machineNamed(pod.Spec.NodeName), "127.0.0.1"; client == nil {
				return fmt.Errorf("%s runs on %q, which is no host of the lab", pod.Name, pod.Spec.NodeName)
			}
		}
		metrics, err := client.fetch(ctx, "http://"+net.JoinHostPort(ip, port)+"/metrics", fetchTimeout, client.dial)
		if err != nil {
			return err
		}
		if !strings.Contains(metrics, `version="`+version+`"`) {
			return fmt.Errorf("%s reports another version", pod.Name)
		}
	}
	return nil
}

// machineNamed returns nil if there is no such machine.
func (l *Lab) machineNamed(name string) *machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.machines {
		if m.Name == name {
			return m
		}
	}
	return nil
}
