# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
# These two policies let the checks through a default-deny policy. They name no source, because kube-proxy
# masquerades some connections.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [mooring-probe, mooring-probe-neighbour]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
  egress:
    - {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mooring-echo
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
---
apiVersion: v1
kind: Service
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: mooring-probe
  ports:
    - {name: echo, port: 80, targetPort: echo, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: mooring-probe-neighbour
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe-neighbour
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: mooring-probe-neighbour
  ports:
    - {name: echo, port: 80, targetPort: echo, protocol: TCP}
---
# The coordinators are the probes' Service on another node.
apiVersion: v1
kind: Service
metadata:
  name: mooring-echo
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-coordinator
    app.kubernetes.io/part-of: mooring
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: mooring-coordinator
    mooring.dev/echo: "true"
  ports:
    - {name: echo, port: 80, targetPort: metrics, protocol: TCP}
---
# The coordinator makes a DaemonSet of this template. One in the manifests would keep "helm --wait" waiting
# for as long as any node has no pod network.
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-probe
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-probe
      app.kubernetes.io/part-of: mooring
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # A probe is of use only beside an agent.
    nodeSelector:
      kubernetes.io/os: linux
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: mooring.dev/site
              operator: Exists
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values:
              - fargate
            - key: type
              operator: NotIn
              values:
              - virtual-kubelet
    tolerations:
      - operator: Exists
    containers:
      - name: probe
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/probe]
        args: [--agent=/run/mooring-probe/agent.sock, --pod-ips=$(POD_IPS)]
        env:
          - {name: GOMAXPROCS, value: "1"}
          - {name: POD_IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}}
        ports:
          - {name: echo, containerPort: 8080, protocol: TCP}
        resources:
          limits:
            memory: 32Mi
          requests:
            cpu: 1m
            memory: 6Mi
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          capabilities: {drop: [ALL]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: agent, mountPath: /run/mooring-probe, readOnly: true}
    volumes:
      - {name: agent, hostPath: {path: /run/mooring-probe, type: DirectoryOrCreate}}
---
# The coordinator makes a DaemonSet of this template. One in the manifests would keep "helm --wait" waiting
# for as long as any node has no pod network.
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-probe-neighbour
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-probe-neighbour
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-probe-neighbour
      app.kubernetes.io/part-of: mooring
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # A probe is of use only beside an agent.
    nodeSelector:
      kubernetes.io/os: linux
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: mooring.dev/site
              operator: Exists
            - key: mooring.dev/probe-neighbour
              operator: Exists
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values:
              - fargate
            - key: type
              operator: NotIn
              values:
              - virtual-kubelet
    tolerations:
      - operator: Exists
    containers:
      - name: probe
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/probe]
        env:
          - {name: GOMAXPROCS, value: "1"}
        ports:
          - {name: echo, containerPort: 8080, protocol: TCP}
        resources:
          limits:
            memory: 32Mi
          requests:
            cpu: 1m
            memory: 6Mi
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          capabilities: {drop: [ALL]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
