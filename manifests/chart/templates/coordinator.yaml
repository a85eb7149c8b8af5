{{- $coordinator := .Values.coordinator -}}
{{- /* In the host's network, a listener on every address would include the public ones. */ -}}
{{- $onLoopback := and $coordinator.hostNetwork (not .Values.monitoring.podMonitors) -}}
{{- $onNode := and $coordinator.hostNetwork .Values.monitoring.podMonitors -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mooring-coordinator
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-coordinator" | nindent 4 }}
spec:
  replicas: {{ $coordinator.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  {{- if $coordinator.hostNetwork }}
  # Stop an old replica first: it holds the port on its node, and there may be no other node for the new one.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "mooring.podLabels" (list "mooring-coordinator" $coordinator.podLabels) | nindent 8 }}
        {{- if not $coordinator.hostNetwork }}
        # The Service mooring-echo selects this, and so leaves out any replica that has no echo endpoint.
        mooring.dev/echo: "true"
        {{- end }}
      annotations:
        # The set-kube-service-host-fqdn annotation makes AKS give the pod the API server's name in place of its ClusterIP.
        {{- merge (dict) ($coordinator.podAnnotations | default dict) (dict "kubernetes.azure.com/set-kube-service-host-fqdn" "true") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: mooring-coordinator
      priorityClassName: system-cluster-critical
      {{- if $coordinator.hostNetwork }}
      hostNetwork: true
      {{- end }}
      # Use the node's resolver, because cluster DNS may be waiting for the proxies that the coordinator starts.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($coordinator.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- $tolerations := $coordinator.tolerations | default list }}
      {{- /* The required affinity keeps it off outside nodes. This lets it onto one that the operator has labelled for it. */}}
      {{- $tolerations = append $tolerations (dict "key" "mooring.dev/outside" "operator" "Exists") }}
      {{- if $coordinator.hostNetwork }}
      {{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable" "node.cloudprovider.kubernetes.io/uninitialized" }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- end }}
      {{- if .Values.apiServer }}
      {{- $tolerations = append $tolerations (dict "key" "mooring.dev/services-not-ready" "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $affinity := deepCopy ($coordinator.affinity | default (include "mooring.preferInside" . | fromYaml)) }}
      {{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
      {{- $nodeAffinity = set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (include "mooring.requiredAffinity" . | fromYaml) }}
      # Root on the coordinator's node holds the cluster, so it runs on no outside node that you have not labelled for it.
      affinity:
        {{- set $affinity "nodeAffinity" $nodeAffinity | toYaml | nindent 8 }}
      topologySpreadConstraints:
        # With a skew of 1, spreading would outscore the affinity and put a replica on an outside node.
        - maxSkew: 3
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: mooring-coordinator
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: coordinator
          image: {{ include "mooring.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/coordinator]
          args:
            - --namespace=$(POD_NAMESPACE)
            - --listen={{ if $onLoopback }}127.0.0.1{{ else if $onNode }}[$(POD_IP)]{{ end }}:{{ $coordinator.port }}
            {{- with .Values.apiServer }}
            - {{ printf "--api-server=%s" . | quote }}
            {{- end }}
            {{- if ne .Values.logLevel "info" }}
            - --log-level={{ .Values.logLevel }}
            {{- end }}
            {{- range $coordinator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
            {{- if $onNode }}
            - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
            {{- end }}
            {{- with $coordinator.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $coordinator.port }}, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics{{ if $onLoopback }}, host: 127.0.0.1{{ end }}}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics{{ if $onLoopback }}, host: 127.0.0.1{{ end }}}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- toYaml $coordinator.resources | nindent 12 }}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mooring-coordinator
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-coordinator" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
