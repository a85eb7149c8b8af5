# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mooring-kube-proxy
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-kube-proxy
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mooring-kube-proxy
  labels:
    app.kubernetes.io/name: mooring-kube-proxy
    app.kubernetes.io/part-of: mooring
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
  - {kind: ServiceAccount, name: mooring-kube-proxy, namespace: "mooring-system"}
