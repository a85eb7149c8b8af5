# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
# Outside kube-system, GKE admits critical pods only under a quota that covers their class. This quota sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mooring-critical-pods
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
