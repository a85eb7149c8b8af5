{{- $coordinator := dict "root" . "account" "mooring-coordinator" -}}
{{- $discovery := merge (dict "name" "mooring-coordinator-discovery") $coordinator -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-coordinator
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-coordinator" | nindent 4 }}
---
{{ include "mooring.grant" $coordinator }}
rules:
  # The coordinator may not create Nodes, so it can never bring back a deleted one.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [mooring.dev], resources: [sites], verbs: [get, list, watch, patch]}
  - {apiGroups: [mooring.dev], resources: [sites/status], verbs: [patch, update]}
  # Other Service proxies may live in any namespace.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [list, watch]}
  - {apiGroups: [cilium.io], resources: [ciliumnodeconfigs], verbs: [list]}
  # The coordinator approves the certificates of joining machines, and of outside kubelets.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving], verbs: [approve]}
  # A kubelet's serving certificate may have no Service's address.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  # A second install waits for as long as the first has one of these.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [mooring-coordinator], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-coordinator], verbs: [get]}
  # The coordinator keeps a copy of the policy mooring-guard, and the policy mooring-retired. The proxies' ClusterRoleBinding owns both.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], resourceNames: [mooring-guard], verbs: [get]}
  {{- if .Values.admissionPolicies.enabled }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], resourceNames: [mooring-guard-copy, mooring-retired], verbs: [get, create, patch]}
  # The policy mooring-prune limits this right, which is for a Site's pruneAfter.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [mooring-kube-proxy], verbs: [get]}
  {{- end }}
---
{{ include "mooring.grant" (merge (dict "namespace" .Values.namespace.name) $coordinator) }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, create, update, delete]}
  # The coordinator makes the workloads of the probes and of the pod network from these.
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
  # The coordinator tries a new kube-proxy image in a pod before a rollout, and sets the proxies' readiness gate.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # RBAC cannot limit create by name.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mooring-state, mooring-retired], verbs: [update]}
  # For the pod network: the member list, the hub with its key and its Service, and the label on its active pod. No Secret can be read.
  - {apiGroups: [""], resources: [configmaps, secrets], resourceNames: [mooring-network, mooring-hub], verbs: [update, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [create]}
  - {apiGroups: [""], resources: [services], resourceNames: [mooring-hub], verbs: [list, watch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [mooring-hub], verbs: [get, list, watch, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-coordinator], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # The record of a join is a binding of the Role below.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [get, list, watch, create, update]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [mooring-joined], verbs: [bind]}
---
# This Role opens nothing, because the API has no such resource. The policy mooring-joined asks which kubelets have it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mooring-joined
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
rules:
  - {apiGroups: [mooring.dev], resources: [joins], verbs: [use]}
---
{{ include "mooring.grant" (merge (dict "namespace" "default") $discovery) }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list, watch]}
  # Events about Nodes and Sites, which have no namespace, are stored in the default namespace.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "mooring.grant" (merge (dict "namespace" "kube-system") $discovery) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy], verbs: [list, watch]}
  # This Lease names the one install that may write.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mooring-install], verbs: [get, create, update]}
---
{{ include "mooring.grant" (merge (dict "namespace" "kube-public") $discovery) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [list, watch]}
