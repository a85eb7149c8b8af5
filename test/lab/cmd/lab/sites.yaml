apiVersion: mooring.dev/v1alpha1
kind: Site
metadata: {name: shop}
spec:
  podNetwork: {enabled: true}
---
apiVersion: mooring.dev/v1alpha1
kind: Site
metadata: {name: aws}
spec:
  podNetwork: {enabled: true}
  kubeProxy: {mode: nftables}
