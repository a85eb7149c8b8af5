# A Prometheus rule file, which the chart also wraps in a PrometheusRule.
# Each rule drops the pod's labels, so that a change of leader does not restart the rule's "for" period.
# What a wholly offline Site last reported is old, so only MooringSiteOffline fires for it.
groups:
  - name: mooring
    rules:
      - alert: MooringNoLeader
        expr: absent(mooring_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Mooring coordinator is leading.
          description: Running proxies are unaffected, but new nodes get no labels and no proxy.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnoleader

      - alert: MooringNodesUnserved
        expr: max by (site) (mooring_nodes_unserved) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Nodes have no working Service proxy.
          description: No proxy is seen working on {{ $value }} online node(s) of the Site {{ $labels.site }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesunserved

      - alert: MooringPodNetworkDown
        expr: sum by (site, reason) (max by (site, side, reason) (mooring_nodes_pod_network{reason!~"Connected|Leaving"})) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nodes are cut off from the pod network.
          description: '{{ $value }} online node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }} report {{ $labels.reason }}.'
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringpodnetworkdown

      - alert: MooringNodesDoublyServed
        expr: max by (site) (mooring_nodes_doubly_served) > 0 unless on (site) mooring_site_condition{type="Ready", reason="NodesOffline"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodes run two Service proxies.
          description: Two proxies run on {{ $value }} node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesdoublyserved

      - alert: MooringClusterIPsUnreachable
        expr: max by (site, cause) (mooring_nodes_reachability{status="False"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ClusterIP checks are failing.
          description: Checks fail with {{ $labels.cause }} on {{ $value }} node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringclusteripsunreachable

      - alert: MooringNodesUnchecked
        expr: max by (site, cause) (mooring_nodes_unchecked) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nobody knows whether Services work on some nodes.
          description: There is no result, because of {{ $labels.cause }}, on {{ $value }} online node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesunchecked

      - alert: MooringSiteOffline
        expr: max by (site) (mooring_site_condition{type="Ready", reason="NodesOffline"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every node of a Site is offline.
          description: No kubelet of the Site {{ $labels.site }} reports.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsiteoffline

      - alert: MooringKubeletsBehind
        expr: sum by (site) (max by (site, minors) (mooring_nodes_kubelet_skew{minors!~"0|1"})) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Kubelets are falling behind the API server.
          description: The kubelet is two or more minor versions behind on {{ $value }} node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringkubeletsbehind

      - alert: MooringCertificatesExpiring
        expr: sum by (site) (max by (site, state) (mooring_nodes_certificate{state=~"Expiring|Expired"})) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Kubelets have not renewed their certificates.
          description: The kubelet's certificate is near its end, or past it, on {{ $value }} node(s) {{ with $labels.site }}of the Site {{ . }}{{ else }}in no Site{{ end }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringcertificatesexpiring

      - alert: MooringServiceAtFault
        expr: max by (service, cause) (mooring_service_fault_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A checked Service is at fault.
          description: The Service {{ $labels.service }} fails with {{ $labels.cause }}, as seen from {{ $value }} node(s).
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringserviceatfault

      - alert: MooringBrakeEngaged
        expr: max by (site) (mooring_site_brake_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change to a Site is being held back.
          description: "{{ $value }} node(s) of the Site {{ $labels.site }} wait for an approval."
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringbrakeengaged

      - alert: MooringRolloutFailed
        expr: max by (site, reason) (mooring_site_condition{type="RolloutFailed"}) == 1 unless on (site) mooring_site_condition{type="Ready", reason="NodesOffline"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A change to a Site's proxies was rolled back.
          description: A change to the proxies of the Site {{ $labels.site }} failed with {{ $labels.reason }}, and is not in effect.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringrolloutfailed

      - alert: MooringSiteNotReady
        expr: max by (site, reason) (mooring_site_condition{type="Ready", reason!~"NoNodes|Disabled|NodesUnserved|Held|NodesOffline|NodesUnchecked|ServicesFail"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Site is not ready.
          description: The Site {{ $labels.site }} reports {{ $labels.reason }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsitenotready

      - alert: MooringSiteDegraded
        expr: max by (site, type, reason) (mooring_site_condition{type!~"Ready|BrakeEngaged|RolloutFailed|Overlap|KubeletUnreachable", reason!="Restarting"}) == 1 unless on (site) mooring_site_condition{type="Ready", reason="NodesOffline"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A Site reports a problem.
          description: The Site {{ $labels.site }} has the condition {{ $labels.type }}, with the reason {{ $labels.reason }}.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsitedegraded

      - alert: MooringConfigInvalid
        expr: min(mooring_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: mooring-config is not in effect.
          description: It is invalid or missing, so the last good config stays in effect.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringconfiginvalid

      - alert: MooringPaused
        expr: max(mooring_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Mooring is paused.
          description: While mooring-config is paused, new nodes get no labels and no proxy.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringpaused

      - alert: MooringWritesFailing
        expr: sum by (resource) (rate(mooring_writes_total{outcome="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The coordinator's writes are failing.
          description: Writes of the kind {{ $labels.resource }} keep failing.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringwritesfailing

      - alert: MooringAgentCannotPublish
        expr: sum by (node) (rate(mooring_agent_facts_writes_total{outcome="failure"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An agent cannot publish its facts.
          description: The agent on {{ $labels.node }} keeps failing to write to its Node.
          runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringagentcannotpublish
