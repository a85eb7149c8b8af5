# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring-coordinator
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-coordinator
        app.kubernetes.io/part-of: mooring
        # The Service mooring-echo selects this, and so leaves out any replica that has no echo endpoint.
        mooring.dev/echo: "true"
      annotations:
        # The set-kube-service-host-fqdn annotation makes AKS give the pod the API server's name in place of its ClusterIP.
        kubernetes.azure.com/set-kube-service-host-fqdn: "true"
    spec:
      serviceAccountName: mooring-coordinator
      priorityClassName: system-cluster-critical
      # Use the node's resolver, because cluster DNS may be waiting for the proxies that the coordinator starts.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: mooring.dev/outside
          operator: Exists
      # Root on the coordinator's node holds the cluster, so it runs on no outside node that you have not labelled for it.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: kubernetes.azure.com/cluster
                operator: Exists
              - key: kubernetes.azure.com/cluster
                operator: NotIn
                values:
                - ""
            weight: 100
          - preference:
              matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: In
                values:
                - fargate
                - auto
            weight: 100
          - preference:
              matchExpressions:
              - key: kubernetes.azure.com/managedby
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: eks.amazonaws.com/nodegroup
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: cloud.google.com/gke-nodepool
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 100
          - preference:
              matchExpressions:
              - key: mooring.dev/site
                operator: DoesNotExist
            weight: 10
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: bootstrap.mooring.dev/joined
                operator: DoesNotExist
              - key: mooring.dev/outside
                operator: DoesNotExist
            - matchExpressions:
              - key: bootstrap.mooring.dev/joined
                operator: DoesNotExist
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            - matchExpressions:
              - key: node-restriction.kubernetes.io/mooring-coordinator
                operator: In
                values:
                - "true"
      topologySpreadConstraints:
        # With a skew of 1, spreading would outscore the affinity and put a replica on an outside node.
        - maxSkew: 3
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: mooring-coordinator
      containers:
        - name: coordinator
          image: "ghcr.io/mooring-dev/mooring:dev"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/coordinator]
          args:
            - --namespace=$(POD_NAMESPACE)
            - --listen=:8080
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
      volumes:
        # This volume is optional, because the coordinator itself creates the ConfigMap.
        - {name: state, configMap: {name: mooring-state, optional: true}}
