# Root on a node can read the tokens of its pods, so keep the coordinator off
# the Sites' nodes. Drop this patch if every node of the cluster is in a Site.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring-coordinator
  namespace: mooring-system
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: mooring.dev/site, operator: DoesNotExist}
