apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: Webhook}
readOnlyPort: 0
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
clusterDNS:
- 10.96.0.10
clusterDomain: corp.example
providerID: metal://press-1
registerWithTaints:
- effect: NoSchedule
  key: line
  value: "7"
- effect: NoSchedule
  key: mooring.dev/services-not-ready
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
