# A starting point for production. Name your image here, and add your Sites to
# the resources once the first apply has installed their CRD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
images:
  - name: ghcr.io/mooring-dev/mooring
    newName: ghcr.io/mooring-dev/mooring
    newTag: dev
configMapGenerator:
  - name: mooring-config
    namespace: mooring-system
    files: [config.yaml]
    # The coordinator watches this one name, and applies changes without a restart.
    options: {disableNameSuffixHash: true}
