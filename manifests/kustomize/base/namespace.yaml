# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring
    app.kubernetes.io/part-of: mooring
    # The agent needs the host's network, and kube-proxy is privileged.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
