package script

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// fixedKubeletConfig turns off anonymous access, and has the API server authorize every request to the kubelet.
const fixedKubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: Webhook}
readOnlyPort: 0
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
`

// kubeletConfig returns the keys that do not depend on the machine. The script appends the others.
func (s Settings) kubeletConfig() (string, error) {
	chosen, err := yaml.Marshal(struct {
		ClusterDNS    []netip.Addr   `json:"clusterDNS,omitempty"`
		ClusterDomain string         `json:"clusterDomain"`
		ProviderID    string         `json:"providerID,omitempty"`
		Taints        []corev1.Taint `json:"registerWithTaints,omitempty"`
	}{s.ClusterDNS, s.ClusterDomain, s.ProviderID, s.Taints})
	return fixedKubeletConfig + string(chosen), err
}
