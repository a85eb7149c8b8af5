{{- if .Values.admissionPolicies.enabled }}
# No policy can refuse the deletion of a policy, so the coordinator keeps a copy of this one that is in no manifest.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-guard
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
spec:
  failurePolicy: Fail
  # The binding runs the policy once for each node that has the managed proxy, and not at all if there is none.
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    # This selector does not apply to the cluster-scoped CRD and ClusterRoleBinding.
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ include "mooring.namespace" . }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces], resourceNames: [{{ include "mooring.namespace" . }}]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [serviceaccounts], resourceNames: [mooring-kube-proxy, mooring-network, mooring-hub]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [resourcequotas], resourceNames: [mooring-critical-pods]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [clusterrolebindings], resourceNames: [mooring-kube-proxy]}
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [customresourcedefinitions], resourceNames: [sites.mooring.dev]}
  validations:
    - expression: "false"
      messageExpression: >-
        'Services on node ' + params.metadata.name + ' depend on a kube-proxy that needs this object.
        To remove Mooring, run kubectl mooring uninstall. To keep it, apply its manifests again'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-guard
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
spec:
  policyName: mooring-guard
  paramRef:
    selector:
      matchLabels: {mooring.dev/kube-proxy: managed}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
---
# kubectl delete waits for a Site's finalizer without a word, so this policy says what it waits for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-site-deletion
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [mooring.dev], apiVersions: [v1alpha1], operations: [DELETE], resources: [sites]}
  validations:
    - expression: oldObject.?status.?managed.orValue(0) == 0
      messageExpression: >-
        'the Site stays while nodes depend on its proxy. Retire them, put them in another Site,
        or release them: kubectl mooring approve ' + oldObject.metadata.name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mooring-site-deletion
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
spec:
  policyName: mooring-site-deletion
  validationActions: [Warn]
{{- end }}
