# Code generated from manifests/chart by 'make generate'. DO NOT EDIT.
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-network
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-network
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-network
      app.kubernetes.io/part-of: mooring
  spec:
    serviceAccountName: mooring-network
    priorityClassName: system-node-critical
    hostNetwork: true
    dnsPolicy: Default
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: mooring.dev/network, operator: Exists}
                - {key: mooring.dev/offline, operator: DoesNotExist}
    tolerations:
      - {operator: Exists}
    containers:
      - name: daemon
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network]
        args: [daemon, --node-name=$(NODE_NAME), --namespace=$(POD_NAMESPACE), --root=/host, --log-level=info]
        env:
          - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
        readinessProbe:
          httpGet: {host: 127.0.0.1, path: /readyz, port: 10360}
          periodSeconds: 10
          timeoutSeconds: 3
        # There is no limit, because wireguard-go carries the node's traffic where the kernel has no WireGuard.
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          # It writes the host's sysctls, and opens /dev/net/tun.
          privileged: true
          runAsUser: 0
          readOnlyRootFilesystem: true
        volumeMounts:
          - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
          - {name: run, mountPath: /host/run/mooring}
          - {name: cni-config, mountPath: /host/etc/cni/net.d}
          - {name: cni-plugins, mountPath: /host/opt/cni/bin}
          - {name: control, mountPath: /var/run/wireguard}
    volumes:
      - {name: state, configMap: {name: mooring-state, optional: true}}
      - {name: run, hostPath: {path: /run/mooring, type: DirectoryOrCreate}}
      - {name: cni-config, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
      - {name: cni-plugins, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
      - {name: control, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-hub
  namespace: "mooring-system"
  labels:
    app.kubernetes.io/name: mooring-hub
    app.kubernetes.io/part-of: mooring
template:
  metadata:
    labels:
      app.kubernetes.io/name: mooring-hub
      app.kubernetes.io/part-of: mooring
  spec:
    serviceAccountName: mooring-hub
    priorityClassName: system-cluster-critical
    dnsPolicy: Default
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # The hub's key opens all traffic, so it runs only where the coordinator may, and only on the provider's pod network.
    nodeSelector:
      mooring.dev/network: inside
    tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
    affinity:
      nodeAffinity:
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
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: mooring-hub
    initContainers:
      - name: prepare
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network, prepare-hub]
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
    containers:
      - name: hub
        image: "ghcr.io/mooring-dev/mooring:dev"
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/network]
        args:
          - hub
          - --namespace=$(POD_NAMESPACE)
          - --key-file=/etc/mooring/hub/private-key
          - --public-key=$(PUBLIC_KEY)
          - --root=/var/run/wireguard
          - --listen=:10360
          - --log-level=info
        env:
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          - {name: PUBLIC_KEY, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['mooring.dev/hub-key']"}}}
        ports:
          - {name: wireguard, containerPort: 51820, protocol: UDP}
          - {name: metrics, containerPort: 10360, protocol: TCP}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 3
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        securityContext:
          runAsUser: 0
          capabilities: {drop: [ALL], add: [NET_ADMIN]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
          - {name: state, mountPath: /var/run/mooring/state, readOnly: true}
          - {name: key, mountPath: /etc/mooring/hub, readOnly: true}
          - {name: control, mountPath: /var/run/wireguard}
          - {name: tun, mountPath: /dev/net/tun}
    volumes:
      - {name: state, configMap: {name: mooring-state, optional: true}}
      - {name: key, secret: {secretName: mooring-hub, defaultMode: 256}}
      - {name: control, emptyDir: {medium: Memory, sizeLimit: 4Mi}}
      # wireguard-go needs this where the kernel has no WireGuard.
      - {name: tun, hostPath: {path: /dev/net/tun}}
