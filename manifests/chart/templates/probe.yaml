{{- /* helm upgrade --reuse-values leaves out the values that an earlier chart did not have. */ -}}
{{- $probe := .Values.probe | default dict -}}
{{- range $name := list "mooring-probe" "mooring-probe-neighbour" }}
{{- $asks := eq $name "mooring-probe" }}
---
# The coordinator makes a DaemonSet of this template. One in the manifests would keep "helm --wait" waiting
# for as long as any node has no pod network.
apiVersion: v1
kind: PodTemplate
metadata:
  name: {{ $name }}
  namespace: {{ include "mooring.namespace" $ }}
  labels:
    {{- include "mooring.labels" $name | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "mooring.podLabels" (list $name $probe.podLabels) | nindent 6 }}
    {{- with $probe.podAnnotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    {{- with $probe.priorityClassName }}
    priorityClassName: {{ quote . }}
    {{- end }}
    # A probe is of use only beside an agent.
    nodeSelector:
      {{- merge (dict "kubernetes.io/os" "linux") ($.Values.agent.nodeSelector | default dict) | toYaml | nindent 6 }}
    affinity:
      {{- $where := list $ (dict "key" "mooring.dev/site" "operator" "Exists") }}
      {{- if not $asks }}
      {{- /* A second pod would double the cost, so it runs only where the first cannot see all that pods do. */}}
      {{- $where = append $where (dict "key" "mooring.dev/probe-neighbour" "operator" "Exists") }}
      {{- end }}
      {{- include "mooring.agentAffinity" $where | nindent 6 }}
    {{- with $.Values.agent.tolerations }}
    tolerations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $.Values.imagePullSecrets }}
    imagePullSecrets:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    containers:
      - name: probe
        image: {{ include "mooring.image" $ }}
        imagePullPolicy: {{ $.Values.image.pullPolicy }}
        command: [/usr/local/bin/probe]
        {{- if $asks }}
        args: [--agent=/run/mooring-probe/agent.sock, --pod-ips=$(POD_IPS)]
        {{- end }}
        env:
          - {name: GOMAXPROCS, value: "1"}
          {{- if $asks }}
          - {name: POD_IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}}
          {{- end }}
        ports:
          - {name: echo, containerPort: 8080, protocol: TCP}
        resources:
          {{- toYaml $probe.resources | nindent 10 }}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          capabilities: {drop: [ALL]}
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
    {{- if $asks }}
        volumeMounts:
          - {name: agent, mountPath: /run/mooring-probe, readOnly: true}
    volumes:
      - {name: agent, hostPath: {path: /run/mooring-probe, type: DirectoryOrCreate}}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ include "mooring.namespace" $ }}
  labels:
    {{- include "mooring.labels" $name | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: {{ $name }}
  ports:
    - {name: echo, port: 80, targetPort: echo, protocol: TCP}
{{- end }}
---
# The coordinators are the probes' Service on another node.
apiVersion: v1
kind: Service
metadata:
  name: mooring-echo
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-coordinator" | nindent 4 }}
    {{- if .Values.coordinator.hostNetwork }}
    # Coordinators in the host's network say nothing about the pod network, so the agents leave this check out.
    mooring.dev/echo: "false"
    {{- end }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: mooring-coordinator
    mooring.dev/echo: "true"
  ports:
    - {name: echo, port: 80, targetPort: metrics, protocol: TCP}
{{- if dig "enabled" true (.Values.networkPolicies | default dict) }}
---
# These two policies let the checks through a default-deny policy. They name no source, because kube-proxy
# masquerades some connections.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mooring-probe
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-probe" | nindent 4 }}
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
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring-coordinator" | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mooring-coordinator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.coordinator.port }}, protocol: TCP}]
{{- end }}
