package lab

import (
	"context"
	"fmt"

	"github.com/mooring-dev/mooring/test/internal/programs"
)

const (
	// DNSIP is the ClusterIP of cluster DNS, which [Lab.InstallProvider] adds.
	DNSIP = "10.96.0.10"
	// DNSDeployment is the name of the Deployment of CoreDNS in kube-system.
	DNSDeployment = "coredns"

	dnsImage = "lab.invalid/coredns:" + programs.CoreDNSVersion
)

// clusterDNS is CoreDNS much as kubeadm and AKS deploy it. It has no upstream, so names outside the cluster fail.
const clusterDNS = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:coredns"}
rules:
  - {apiGroups: [""], resources: [endpoints, services, pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:coredns"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:coredns"}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
      errors
      health {
        lameduck 5s
      }
      ready
      kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
      }
      cache 30
      loadbalance
    }
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: ` + DNSIP + `
  selector: {k8s-app: kube-dns}
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53, protocol: TCP}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ` + DNSDeployment + `, namespace: kube-system}
spec:
  replicas: 2
  selector: {matchLabels: {k8s-app: kube-dns}}
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: ` + ProviderLabel + `, operator: Exists}]}]
      containers:
        - name: coredns
          image: ` + dnsImage + `
          args: [-conf, /etc/coredns/Corefile]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 2, timeoutSeconds: 10}
          volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: coredns}}]
`

// StartDNS runs CoreDNS on the host with no pod, as a node's own DNS cache, and does not wait for it to answer.
func (h *Host) StartDNS(ctx context.Context, corefile string) (*Component, error) {
	const path = "/etc/coredns/Corefile"
	if err := h.WriteFile(path, corefile); err != nil {
		return nil, fmt.Errorf("host %s: %w", h.Name, err)
	}
	return h.StartComponent(ctx, "coredns", h.lab.programs.CoreDNS(), "-conf", path)
}
