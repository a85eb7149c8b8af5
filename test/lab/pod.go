package lab

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
)

// EchoPort is where a [Pod] listens.
const EchoPort = 8080

// Pod is a running echo server, in the default namespace.
type Pod struct {
	Name    string
	IP      netip.Addr
	machine *machine
}

// RunPod starts an echo pod on the machine's Node, with the label app=name, and waits until it answers.
func (m *machine) RunPod(ctx context.Context, name string) (*Pod, error) {
	return m.runPod(ctx, name, false)
}

// RunHostNetworkPod is RunPod in the machine's own network. A host has room for one.
func (m *machine) RunHostNetworkPod(ctx context.Context, name string) (*Pod, error) {
	return m.runPod(ctx, name, true)
}

func (m *machine) runPod(ctx context.Context, name string, hostNetwork bool) (*Pod, error) {
	pods := m.lab.Client.CoreV1().Pods(metav1.NamespaceDefault)
	_, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:                     m.Name,
			HostNetwork:                  hostNetwork,
			DNSPolicy:                    corev1.DNSClusterFirstWithHostNet,
			AutomountServiceAccountToken: new(false),
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers:                   []corev1.Container{{Name: "echo", Image: EchoImage}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	pod := &Pod{Name: name, machine: m}
	return pod, expect.Wait(ctx, "pod "+name, func(ctx context.Context) error {
		if err := pod.Refresh(ctx); err != nil {
			return err
		}
		_, err := m.fetch(ctx, pod.URL(), fetchTimeout, m.dial)
		return err
	})
}

// Refresh reads the pod's address again, which may change when its machine boots.
func (p *Pod) Refresh(ctx context.Context) error {
	object, err := p.machine.lab.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, p.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if p.IP, err = netip.ParseAddr(object.Status.PodIP); err != nil {
		return fmt.Errorf("it has no address, and is %s", podState(object))
	}
	return nil
}

// URL returns the pod's own address.
func (p *Pod) URL() string { return "http://" + netip.AddrPortFrom(p.IP, EchoPort).String() }

// Fetch has the pod get a URL, and gives up after a second.
func (p *Pod) Fetch(ctx context.Context, target string) (string, error) {
	return p.machine.fetch(ctx, p.URL()+"/fetch?url="+url.QueryEscape(target), 3*fetchTimeout, p.machine.dial)
}
