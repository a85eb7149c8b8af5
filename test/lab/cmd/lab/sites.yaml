apiVersion: mooring.dev/v1alpha1
kind: Site
metadata: {name: factory}
spec:
  nodeCIDRs: [10.20.0.0/16]
---
apiVersion: mooring.dev/v1alpha1
kind: Site
metadata: {name: aws}
spec:
  nodeSelector: {matchLabels: {mooring.dev/cloud: aws}}
  kubeProxy: {mode: nftables}
