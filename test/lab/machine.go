package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// machine is what a [Host] and a [VM] share: a name, addresses, and perhaps a Node.
type machine struct {
	Name string
	IP   netip.Addr
	// IPv6 is valid only with [HostOptions.IPv6].
	IPv6 netip.Addr
	// PodCIDRs are the ranges that the router sends to this machine, IPv4 first.
	PodCIDRs []string

	lab *Lab
	// lan is nil for a machine that has a link of its own to the router.
	lan  *LAN
	slot int
	dir  string
	// dial opens connections to the machine's pods.
	dial   dialFunc
	report func(context.Context) string
}

// reserve gives the machine a slot, a folder and addresses that no other has.
func (l *Lab) reserve(m *machine, cidr string, ipv6 bool) error {
	if problems := validation.IsDNS1123Subdomain(m.Name); len(problems) > 0 {
		return fmt.Errorf("the name %q: %s", m.Name, problems[0])
	}
	subnet, err := netip.ParsePrefix(cmp.Or(cidr, defaultSubnet))
	if err != nil || !subnet.Addr().Is4() {
		return fmt.Errorf("subnet %q is not an IPv4 range", cidr)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.machines) == slots {
		return errors.New("the lab is full")
	}
	// Slots are handed out in rotation, so that a new machine seldom inherits the addresses of one just removed.
	for m.slot == 0 || l.machines[m.slot] != nil {
		m.slot = firstSlot + l.lastSlot%slots
		l.lastSlot++
	}
	if m.IP, err = l.freeAddress(subnet, m.lan); err != nil {
		return err
	}
	m.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", m.slot)}
	if ipv6 {
		m.IPv6 = netip.MustParseAddr(fmt.Sprintf("fd00:99::%d", m.slot))
		m.PodCIDRs = append(m.PodCIDRs, fmt.Sprintf("fd00:244:0:%d::/64", m.slot))
	}
	m.lab, m.dir = l, l.path("hosts/"+m.id())
	l.machines[m.slot] = m
	return nil
}

// freeAddress returns the first address of the subnet that no machine on that LAN, which may be nil, has. The caller holds l.mu.
func (l *Lab) freeAddress(subnet netip.Prefix, lan *LAN) (netip.Addr, error) {
	taken := map[netip.Addr]bool{}
	for _, other := range l.machines {
		taken[other.IP] = taken[other.IP] || other.lan == lan
	}
	address := subnet.Masked().Addr()
	for taken[address] || !subnet.IsSingleIP() && address.As4()[3] < firstSlot {
		address = address.Next()
	}
	if !subnet.Contains(address) {
		return netip.Addr{}, fmt.Errorf("subnet %s has no free address", subnet)
	}
	return address, nil
}

func (m *machine) release() {
	m.lab.mu.Lock()
	defer m.lab.mu.Unlock()
	delete(m.lab.machines, m.slot)
}

func (m *machine) id() string { return fmt.Sprintf("%s-%d", m.Name, m.slot) }

// link is the name of the router's end of the machine's link.
func (m *machine) link() string { return fmt.Sprintf("host%d", m.slot) }

// Object returns the Node that has this machine's name.
func (m *machine) Object(ctx context.Context) (*corev1.Node, error) {
	return m.lab.Client.CoreV1().Nodes().Get(ctx, m.Name, metav1.GetOptions{})
}

// Ready returns nil if the machine's Node is Ready, and no longer tainted as not ready.
func (m *machine) Ready(ctx context.Context) error {
	node, err := m.Object(ctx)
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			return fmt.Errorf("%s is not Ready: %s", m.Name, condition.Message)
		}
	}
	if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady }) {
		return fmt.Errorf("%s still has the taint %s", m.Name, corev1.TaintNodeNotReady)
	}
	return nil
}

// SetLabel sets a label on the machine's Node, as the administrator.
func (m *machine) SetLabel(ctx context.Context, key, value string) error {
	return m.patch(ctx, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value))
}

func (m *machine) patch(ctx context.Context, patch string) error {
	_, err := m.lab.Client.CoreV1().Nodes().Patch(ctx, m.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// Pods returns the pods on the machine's Node, in all namespaces, that match a label selector. Empty matches all.
func (m *machine) Pods(ctx context.Context, selector string) ([]corev1.Pod, error) {
	pods, err := m.lab.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + m.Name, LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

func (m *machine) deleteNode(ctx context.Context) error {
	node, err := m.Object(ctx)
	if err == nil {
		// Hosts can share a name, as clones of one image do, so the Node may belong to another host.
		if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: m.IP.String()}) {
			return nil
		}
		err = m.lab.Client.CoreV1().Nodes().Delete(ctx, m.Name, metav1.DeleteOptions{})
	}
	if ignoreNotFound(err) != nil {
		return err
	}
	// Force-delete the pods, because no kubelet is left to confirm that they have stopped, and the garbage collector takes a minute.
	pods, err := m.Pods(ctx, "")
	for _, pod := range pods {
		err = errors.Join(err, ignoreNotFound(m.lab.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))))
	}
	return err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
