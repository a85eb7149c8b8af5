# Gives each node the cloud that its agent detected as a role, and nodes in no cloud the role on-premises.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mooring-config
  namespace: mooring-system
data:
  config.yaml: |
    roles:
      - fromLabel: mooring.dev/cloud
        allow: [aws, azure, gcp, hetzner]
      - name: on-premises
        selector:
          matchLabels: {mooring.dev/cloud: none}
