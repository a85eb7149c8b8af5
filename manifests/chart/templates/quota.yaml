# Outside kube-system, GKE admits critical pods only under a quota that covers their class. This quota sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mooring-critical-pods
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
  annotations:
    {{- include "mooring.keep" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
