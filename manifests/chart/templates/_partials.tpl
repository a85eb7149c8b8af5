{{- define "mooring.namespace" -}}
{{ .Values.namespace.name | quote }}
{{- end }}

{{/* The labels of one object. The argument is its app.kubernetes.io/name. */}}
{{- define "mooring.labels" -}}
app.kubernetes.io/name: {{ . }}
app.kubernetes.io/part-of: mooring
{{- end }}

{{/* The user's labels merged with Mooring's, which win a conflict. The arguments are the name and the user's labels. */}}
{{- define "mooring.podLabels" -}}
{{ merge (include "mooring.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* Tells Helm, Flux and Argo CD to keep an object that the running proxies need, so that an accidental uninstall breaks no Service. */}}
{{- define "mooring.keep" -}}
helm.sh/resource-policy: keep
kustomize.toolkit.fluxcd.io/prune: disabled
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{- define "mooring.image" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{ list $image .Values.image.digest | compact | join "@" | quote }}
{{- end }}

{{/*
Renders a RoleBinding for one ServiceAccount, and then the Role's metadata. The caller appends the rules.
The argument is a dict of root, account, and optionally name, namespace and keep. Without a namespace it
renders a ClusterRoleBinding and a ClusterRole.
*/}}
{{- define "mooring.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $name := .name | default .account -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "mooring.labels" .account | nindent 4 }}
  {{- if .keep }}
  annotations:
    {{- include "mooring.keep" . | nindent 4 }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ include "mooring.namespace" .root }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "mooring.labels" .account | nindent 4 }}
  {{- if .keep }}
  annotations:
    {{- include "mooring.keep" . | nindent 4 }}
  {{- end }}
{{- end }}
