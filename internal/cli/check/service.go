package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api/facts"
)

// maxEndpoints keeps a report within the 4 KiB of a termination message.
const maxEndpoints = 16

// Service is one port of a user's Service.
type Service struct {
	name                 string
	addresses, endpoints []netip.AddrPort
	// local is set if internalTrafficPolicy is Local.
	local bool
	// tls is set for the API server, whose protocol is known.
	tls bool
	// endpointNodes holds the names of the nodes that have a ready endpoint.
	endpointNodes map[string]bool
}

// FindService looks up NAMESPACE/NAME[:PORT], where PORT is a name or a number.
func FindService(ctx context.Context, client kubernetes.Interface, reference string) (*Service, error) {
	path, wanted, _ := strings.Cut(reference, ":")
	namespace, name, _ := strings.Cut(path, "/")
	if namespace == "" || name == "" {
		return nil, fmt.Errorf("%q is not NAMESPACE/NAME or NAMESPACE/NAME:PORT", reference)
	}
	service, err := client.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if service.Spec.ClusterIP == "" || service.Spec.ClusterIP == corev1.ClusterIPNone {
		return nil, fmt.Errorf("%s has no ClusterIP, so no proxy has a part in it", path)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Protocol == corev1.ProtocolTCP && (wanted == "" || wanted == p.Name || wanted == strconv.Itoa(int(p.Port)))
	})
	if i < 0 {
		return nil, fmt.Errorf("%s has no %s, and only TCP can be checked", path, strings.TrimSpace("TCP port "+wanted))
	}
	port, policy := service.Spec.Ports[i], service.Spec.InternalTrafficPolicy

	endpointSlices, err := client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + name})
	if err != nil {
		return nil, err
	}
	s := &Service{
		name: path, tls: path == facts.APIService, addresses: addresses(service.Spec.ClusterIPs, port.Port),
		local: policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal, endpointNodes: map[string]bool{},
	}
	for _, slice := range endpointSlices.Items {
		s.addEndpoints(slice, port.Name)
	}
	s.endpoints = s.endpoints[:min(len(s.endpoints), maxEndpoints)]
	return s, nil
}

func (s *Service) addEndpoints(slice discoveryv1.EndpointSlice, portName string) {
	i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return p.Port != nil && p.Name != nil && *p.Name == portName })
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; i < 0 || ready != nil && !*ready {
			continue
		}
		s.endpoints = append(s.endpoints, addresses(endpoint.Addresses, *slice.Ports[i].Port)...)
		if endpoint.NodeName != nil {
			s.endpointNodes[*endpoint.NodeName] = true
		}
	}
}

func (s *Service) hasEndpointsFor(node string) bool {
	return len(s.endpoints) > 0 && (!s.local || s.endpointNodes[node])
}

func addresses(ips []string, port int32) []netip.AddrPort {
	var all []netip.AddrPort
	for _, text := range ips {
		if ip, err := netip.ParseAddr(text); err == nil {
			all = append(all, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return all
}
