{{- /* Nothing here runs until a Site sets spec.podNetwork.enabled. The coordinator then makes workloads of these templates. */ -}}
apiVersion: v1
kind: PodTemplate
metadata:
  name: mooring-network
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-network" | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "mooring.labels" "mooring-network" | nindent 6 }}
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
    {{- with .Values.imagePullSecrets }}
    imagePullSecrets:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
      - name: daemon
        image: {{ include "mooring.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/local/bin/network]
        args: [daemon, --node-name=$(NODE_NAME), --namespace=$(POD_NAMESPACE), --root=/host, --log-level={{ .Values.logLevel }}]
        env:
          - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
          {{- /* The daemon reaches the API server as the agent does, through the same HTTP proxy. */}}
          {{- with .Values.agent.extraEnv }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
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
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-hub" | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "mooring.labels" "mooring-hub" | nindent 6 }}
  spec:
    serviceAccountName: mooring-hub
    priorityClassName: system-cluster-critical
    dnsPolicy: Default
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    # The hub's key opens all traffic, so it runs only where the coordinator may, and only on the provider's pod network.
    nodeSelector:
      {{- merge (dict "mooring.dev/network" "inside") (.Values.coordinator.nodeSelector | default dict) | toYaml | nindent 6 }}
    {{- with .Values.coordinator.tolerations }}
    tolerations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          {{- include "mooring.requiredAffinity" . | nindent 10 }}
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: mooring-hub
    {{- with .Values.imagePullSecrets }}
    imagePullSecrets:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    initContainers:
      - name: prepare
        image: {{ include "mooring.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/local/bin/network, prepare-hub]
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
    containers:
      - name: hub
        image: {{ include "mooring.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/local/bin/network]
        args:
          - hub
          - --namespace=$(POD_NAMESPACE)
          - --key-file=/etc/mooring/hub/private-key
          - --public-key=$(PUBLIC_KEY)
          - --root=/var/run/wireguard
          - --listen=:10360
          - --log-level={{ .Values.logLevel }}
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
