# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - mooring.dev_sites.yaml
  - admission.yaml
  - agent-rbac.yaml
  - agent.yaml
  - coordinator-rbac.yaml
  - coordinator.yaml
  - guard.yaml
  - kube-proxy-rbac.yaml
  - namespace.yaml
  - network-rbac.yaml
  - network.yaml
  - probe.yaml
  - quota.yaml
