{{/* The nodes that may run the coordinator: those that match any of these lists. No kubelet can make its Node match one. */}}
{{- define "mooring.requireInside" -}}
terms:
  - - {key: bootstrap.mooring.dev/joined, operator: DoesNotExist}
    - {key: mooring.dev/outside, operator: DoesNotExist}
  - - {key: bootstrap.mooring.dev/joined, operator: DoesNotExist}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - - {key: node-restriction.kubernetes.io/mooring-coordinator, operator: In, values: ["true"]}
{{- end }}

{{/*
The coordinator's default affinity. At the first install no node has a site label, and an outside node cannot
reach the API server's ClusterIP. So the labels of provider and control-plane nodes weigh the most.
*/}}
{{- define "mooring.preferInside" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: kubernetes.azure.com/cluster, operator: Exists}
          - {key: kubernetes.azure.com/cluster, operator: NotIn, values: [""]}
    - weight: 100
      preference:
        matchExpressions:
          - {key: eks.amazonaws.com/compute-type, operator: In, values: [fargate, auto]}
    {{- range list "kubernetes.azure.com/managedby" "eks.amazonaws.com/nodegroup" "cloud.google.com/gke-nodepool" "node-role.kubernetes.io/control-plane" }}
    - weight: 100
      preference:
        matchExpressions:
          - {key: {{ . }}, operator: Exists}
    {{- end }}
    - weight: 10
      preference:
        matchExpressions:
          - {key: mooring.dev/site, operator: DoesNotExist}
{{- end }}

{{/* The required node affinity of the coordinator and the hub. Terms are alternatives, so each of the user's is combined with each of ours. */}}
{{- define "mooring.requiredAffinity" -}}
{{- $terms := list }}
{{- range $theirs := (((.Values.coordinator.affinity).nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
{{- range $ours := (include "mooring.requireInside" . | fromYaml).terms }}
{{- $terms = append $terms (set (deepCopy $theirs) "matchExpressions" (concat ($theirs.matchExpressions | default list) $ours)) }}
{{- end }}
{{- end }}
{{- dict "nodeSelectorTerms" $terms | toYaml }}
{{- end }}
