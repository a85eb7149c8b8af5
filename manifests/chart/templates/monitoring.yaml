{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitors }}
{{- range $name := list "mooring-agent" "mooring-coordinator" "mooring-hub" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ include "mooring.namespace" $ }}
  labels:
    {{- include "mooring.podLabels" (list $name $monitoring.labels) | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  {{- if eq $name "mooring-agent" }}
  # The limit keeps a compromised node from flooding Prometheus with samples.
  sampleLimit: 5000
  {{- end }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- if eq $name "mooring-agent" }}
      # Keep only an agent's own metrics, so that a compromised node cannot forge the coordinator's, which raise the alerts.
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: "mooring_agent_.*|mooring_build_info|process_.*"}
      {{- end }}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: mooring
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.podLabels" (list "mooring" $monitoring.labels) | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mooring-dashboard
  namespace: {{ include "mooring.namespace" . }}
  labels:
    {{- include "mooring.labels" "mooring" | nindent 4 }}
    grafana_dashboard: "1"
data:
  mooring.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
