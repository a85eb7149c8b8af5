package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxDNSPods keeps the user data small in a large cluster.
const maxDNSPods = 8

var (
	validRange     = regexp.MustCompile(`range of valid IPs is (\S+/\d+)`)
	corefileDomain = regexp.MustCompile(`(?m)^\s*kubernetes\s+([a-z0-9][-a-z0-9.]*[a-z0-9])`)
	kubeletDomain  = regexp.MustCompile(`(?m)^clusterDomain:\s*"?([a-z0-9][-a-z0-9.]*[a-z0-9])`)
)

// ServiceAddress returns the API server's ClusterIP and port.
func (c *Cluster) ServiceAddress(ctx context.Context) (netip.AddrPort, error) {
	service, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("reading the API server's ClusterIP: %w", err)
	}
	ip, err := netip.ParseAddr(service.Spec.ClusterIP)
	if err != nil || len(service.Spec.Ports) == 0 {
		return netip.AddrPort{}, fmt.Errorf("default/kubernetes has no ClusterIP and port: %q", service.Spec.ClusterIP)
	}
	return netip.AddrPortFrom(ip, uint16(service.Spec.Ports[0].Port)), nil
}

// ServiceRanges returns the ranges of ClusterIPs, or none if the cluster does not reveal them.
func (c *Cluster) ServiceRanges(ctx context.Context) ([]netip.Prefix, error) {
	var cidrs []string
	list, err := c.Client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{})
	switch {
	case apierrors.IsNotFound(err):
		cidrs = c.rangesFromDryRun(ctx)
	case err != nil:
		return nil, fmt.Errorf("listing the Service ranges: %w", err)
	default:
		for _, item := range list.Items {
			cidrs = append(cidrs, item.Spec.CIDRs...)
		}
	}
	var ranges []netip.Prefix
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges, nil
}

// rangesFromDryRun is for Kubernetes before 1.33, which has no ServiceCIDR API. There the range appears
// only in the error for a Service whose ClusterIP is outside it.
func (c *Cluster) rangesFromDryRun(ctx context.Context) (cidrs []string) {
	for _, outside := range []string{"192.0.2.1", "2001:db8::1"} {
		_, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "mooring-"},
			Spec:       corev1.ServiceSpec{ClusterIP: outside, Ports: []corev1.ServicePort{{Port: 1}}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if match := validRange.FindStringSubmatch(fmt.Sprint(err)); match != nil {
			cidrs = append(cidrs, match[1])
		}
	}
	return cidrs
}

// DNSAddresses returns the ClusterIPs of cluster DNS, or none if there is no such Service.
func (c *Cluster) DNSAddresses(ctx context.Context) ([]netip.Addr, error) {
	services, err := c.Client.CoreV1().Services(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("looking for cluster DNS, which --cluster-dns can name: %w", err)
	}
	var addresses []netip.Addr
	for _, service := range services.Items {
		named := service.Name == "kube-dns"
		if !named && (addresses != nil || service.Labels["k8s-app"] != "kube-dns") {
			continue
		}
		addresses = nil
		for _, text := range service.Spec.ClusterIPs {
			if ip, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, ip)
			}
		}
		if named {
			break
		}
	}
	return addresses, nil
}

// DNSPodRanges returns the pod ranges of some of the nodes on which cluster DNS runs. It returns none where the CNI
// takes pods' addresses from elsewhere.
func (c *Cluster) DNSPodRanges(ctx context.Context) ([]netip.Prefix, error) {
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns", Limit: maxDNSPods})
	if err != nil {
		return nil, fmt.Errorf("looking for the pods of cluster DNS: %w", err)
	}
	var ranges []netip.Prefix
	for _, pod := range pods.Items {
		address, err := netip.ParseAddr(pod.Status.PodIP)
		if err != nil {
			continue
		}
		node, err := c.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the node of cluster DNS: %w", err)
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.Contains(address) && !slices.Contains(ranges, prefix) {
				ranges = append(ranges, prefix)
			}
		}
	}
	return ranges, nil
}

// Domain returns the cluster's DNS domain from kubeadm's or CoreDNS's config, or else cluster.local.
func (c *Cluster) Domain(ctx context.Context) (string, error) {
	for _, source := range []struct {
		name, key string
		pattern   *regexp.Regexp
	}{{"kubelet-config", "kubelet", kubeletDomain}, {"coredns", "Corefile", corefileDomain}} {
		cm, err := c.configMap(ctx, metav1.NamespaceSystem, source.name)
		if err != nil {
			return "", fmt.Errorf("looking for the cluster's domain, which --cluster-domain can name: %w", err)
		}
		if match := source.pattern.FindStringSubmatch(cm.Data[source.key]); match != nil {
			return match[1], nil
		}
	}
	return "cluster.local", nil
}
