{{- if .Values.admissionPolicies.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-agent
  labels:
    {{- include "mooring.labels" "mooring-agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # nodes/status is included because a write to it can change labels and annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status], scope: Cluster}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace.name }}:mooring-agent'
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: |-
        has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra &&
        request.userInfo.extra['authentication.kubernetes.io/node-name'] == [object.metadata.name]
      message: the agent may change only the Node that its pod runs on, and needs that pod's token
      reason: Forbidden
    - expression: |-
        object.spec == oldObject.spec &&
        object.status == oldObject.status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.annotations.all(k, k == 'mooring.dev/facts' || k in variables.oldAnnotations) &&
        variables.oldAnnotations.all(k, k == 'mooring.dev/facts' || variables.annotations[?k] == variables.oldAnnotations[?k])
      message: the agent may change only the annotation mooring.dev/facts
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mooring-kubelet
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status], scope: Cluster}
  matchConditions:
    - name: kubelet
      expression: "has(request.userInfo.groups) && 'system:nodes' in request.userInfo.groups"
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  validations:
    - expression: |-
        ['mooring.dev/site', 'mooring.dev/cloud', 'mooring.dev/kube-proxy'].all(k,
          variables.labels[?k] == variables.oldLabels[?k])
      message: "the labels mooring.dev/site, mooring.dev/cloud and mooring.dev/kube-proxy are the coordinator's: take them out of the kubelet's --node-labels"
      reason: Forbidden
    - expression: |-
        [variables.annotations, variables.oldAnnotations].all(side, side.all(k,
          !k.startsWith('mooring.dev/') || k == 'mooring.dev/facts' ||
          variables.annotations[?k] == variables.oldAnnotations[?k]))
      message: a kubelet may change no mooring.dev/ annotation but mooring.dev/facts
      reason: Forbidden
{{- range $policy, $name := dict "mooring-agent" "mooring-agent" "mooring-kubelet" "mooring" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
  labels:
    {{- include "mooring.labels" $name | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- end }}
{{- end }}
