# For `promtool test rules`. Each alert is silent just before its time, and fires just after.
rule_files: [../chart/monitoring/alerts.yaml]
tests:
  - name: a standby alone does not count
    interval: 1m
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 1x9 stale}
      - {series: 'mooring_leader{pod="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: MooringNoLeader, eval_time: 14m}
      - alertname: MooringNoLeader
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No Mooring coordinator is leading.
              description: Running proxies are unaffected, but new nodes get no labels and no proxy.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnoleader

  - name: a failover does not restart the timer
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_unserved{site="factory", pod="a"}', values: 2x5 stale}
      - {series: 'mooring_nodes_unserved{site="factory", pod="b"}', values: _x6 2x20}
      - {series: 'mooring_nodes_unserved{site="shop", pod="a"}', values: 0x20}
    alert_rule_test:
      - {alertname: MooringNodesUnserved, eval_time: 9m}
      - alertname: MooringNodesUnserved
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, site: factory}
            exp_annotations:
              summary: Nodes have no working Service proxy.
              description: No proxy is seen working on 2 online node(s) of the Site factory.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesunserved

  - name: a failover of the hub is no cause for alarm, and a blocked uplink is
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_pod_network{site="shop", side="outside", reason="HubUnreachable"}', values: 2x20}
      - {series: 'mooring_nodes_pod_network{site="shop", side="outside", reason="Connected"}', values: 3x20}
      - {series: 'mooring_nodes_pod_network{side="inside", reason="NoHub"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: MooringPodNetworkDown, eval_time: 4m}
      - alertname: MooringPodNetworkDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, site: shop, reason: HubUnreachable}
            exp_annotations:
              summary: Nodes are cut off from the pod network.
              description: 2 online node(s) of the Site shop report HubUnreachable.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringpodnetworkdown

  - name: a handover is no cause for alarm
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_doubly_served{site="factory"}', values: 1x3 0x20}
      - {series: 'mooring_nodes_doubly_served', values: 1x20}
    alert_rule_test:
      - {alertname: MooringNodesDoublyServed, eval_time: 9m}
      - alertname: MooringNodesDoublyServed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nodes run two Service proxies.
              description: Two proxies run on 1 node(s) in no Site.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesdoublyserved

  - name: an offline node is unknown, not failing
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_reachability{site="factory", status="False", cause="NoRoute"}', values: 3x20}
      - {series: 'mooring_nodes_reachability{site="factory", status="Unknown", cause="AgentNotRunning"}', values: 1x20}
      - {series: 'mooring_nodes_reachability{site="factory", status="True", cause="Reachable"}', values: 9x20}
    alert_rule_test:
      - {alertname: MooringClusterIPsUnreachable, eval_time: 14m}
      - alertname: MooringClusterIPsUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory, cause: NoRoute}
            exp_annotations:
              summary: ClusterIP checks are failing.
              description: Checks fail with NoRoute on 3 node(s) of the Site factory.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringclusteripsunreachable

  - name: only where nodes are held
    interval: 1m
    input_series:
      - {series: 'mooring_site_brake_nodes{site="factory"}', values: 40x10}
      - {series: 'mooring_site_brake_nodes{site="shop"}', values: 0x10}
    alert_rule_test:
      - {alertname: MooringBrakeEngaged, eval_time: 4m}
      - alertname: MooringBrakeEngaged
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory}
            exp_annotations:
              summary: A change to a Site is being held back.
              description: 40 node(s) of the Site factory wait for an approval.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringbrakeengaged

  - name: not for an empty Site, or one with an alert of its own
    interval: 1m
    input_series:
      - {series: 'mooring_site_condition{site="factory", type="Ready", reason="NoImage"}', values: 0x20}
      - {series: 'mooring_site_condition{site="new", type="Ready", reason="NoNodes"}', values: 0x20}
      - {series: 'mooring_site_condition{site="dark", type="Ready", reason="NodesOffline"}', values: 0x20}
      - {series: 'mooring_site_condition{site="mute", type="Ready", reason="NodesUnchecked"}', values: 0x20}
      - {series: 'mooring_site_condition{site="broken", type="Ready", reason="ServicesFail"}', values: 0x20}
      - {series: 'mooring_site_condition{site="held", type="Ready", reason="Held"}', values: 0x20}
      - {series: 'mooring_site_condition{site="shop", type="Ready", reason="Served"}', values: 1x20}
    alert_rule_test:
      - {alertname: MooringSiteNotReady, eval_time: 14m}
      - alertname: MooringSiteNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory, reason: NoImage}
            exp_annotations:
              summary: A Site is not ready.
              description: The Site factory reports NoImage.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsitenotready

  - name: an overlap may be meant
    interval: 1m
    input_series:
      - {series: 'mooring_site_condition{site="factory", type="ImageProblem", reason="PullFailed"}', values: 1x40}
      - {series: 'mooring_site_condition{site="factory", type="Overlap", reason="Outranked"}', values: 1x40}
      - {series: 'mooring_site_condition{site="factory", type="Ready", reason="Served"}', values: 1x40}
    alert_rule_test:
      - {alertname: MooringSiteDegraded, eval_time: 29m}
      - alertname: MooringSiteDegraded
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory, type: ImageProblem, reason: PullFailed}
            exp_annotations:
              summary: A Site reports a problem.
              description: The Site factory has the condition ImageProblem, with the reason PullFailed.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsitedegraded

  - name: a long rollout is no problem, and a failed one has an alert of its own
    interval: 1m
    input_series:
      - {series: 'mooring_site_condition{site="big", type="RollingOut", reason="Restarting"}', values: 1x40}
      - {series: 'mooring_site_condition{site="factory", type="RolloutFailed", reason="NotSynced"}', values: _x3 1x40}
      - {series: 'mooring_site_condition{site="shop", type="RollingOut", reason="Stalled"}', values: 1x40}
    alert_rule_test:
      - {alertname: MooringRolloutFailed, eval_time: 3m}
      - alertname: MooringRolloutFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory, reason: NotSynced}
            exp_annotations:
              summary: A change to a Site's proxies was rolled back.
              description: A change to the proxies of the Site factory failed with NotSynced, and is not in effect.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringrolloutfailed
      - alertname: MooringSiteDegraded
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop, type: RollingOut, reason: Stalled}
            exp_annotations:
              summary: A Site reports a problem.
              description: The Site shop has the condition RollingOut, with the reason Stalled.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsitedegraded

  - name: once for all replicas
    interval: 1m
    input_series:
      - {series: 'mooring_config_valid{pod="a"}', values: 1x9 0x20}
      - {series: 'mooring_config_valid{pod="b"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: MooringConfigInvalid, eval_time: 14m}
      - alertname: MooringConfigInvalid
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: mooring-config is not in effect.
              description: It is invalid or missing, so the last good config stays in effect.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringconfiginvalid

  - name: a pause that was forgotten
    interval: 1m
    input_series:
      - {series: 'mooring_paused', values: 0x9 1x80}
    alert_rule_test:
      - {alertname: MooringPaused, eval_time: 69m}
      - alertname: MooringPaused
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Mooring is paused.
              description: While mooring-config is paused, new nodes get no labels and no proxy.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringpaused

  - name: conflicts and single errors are normal
    interval: 1m
    input_series:
      - {series: 'mooring_writes_total{resource="node", outcome="error"}', values: 0+1x30}
      - {series: 'mooring_writes_total{resource="site", outcome="conflict"}', values: 0+9x30}
      - {series: 'mooring_writes_total{resource="pod", outcome="error"}', values: 0 1x30}
    alert_rule_test:
      - {alertname: MooringWritesFailing, eval_time: 14m}
      - alertname: MooringWritesFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, resource: node}
            exp_annotations:
              summary: The coordinator's writes are failing.
              description: Writes of the kind node keep failing.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringwritesfailing

  - name: names the node
    interval: 1m
    input_series:
      - {series: 'mooring_agent_facts_writes_total{node="edge-1", outcome="failure"}', values: 0+2x30}
      - {series: 'mooring_agent_facts_writes_total{node="edge-2", outcome="success"}', values: 0+2x30}
    alert_rule_test:
      - {alertname: MooringAgentCannotPublish, eval_time: 14m}
      - alertname: MooringAgentCannotPublish
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, node: edge-1}
            exp_annotations:
              summary: An agent cannot publish its facts.
              description: The agent on edge-1 keeps failing to write to its Node.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringagentcannotpublish

  - name: an online node with no result, but not an agent that restarts
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_unchecked{site="factory", cause="ProbeNotRunning"}', values: 2x20}
      - {series: 'mooring_nodes_unchecked{site="shop", cause="AgentNotRunning"}', values: 1x3 stale}
      - {series: 'mooring_nodes_reachability{site="dark", status="Unknown", cause="AgentNotRunning"}', values: 1x20}
    alert_rule_test:
      - {alertname: MooringNodesUnchecked, eval_time: 14m}
      - alertname: MooringNodesUnchecked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, site: factory, cause: ProbeNotRunning}
            exp_annotations:
              summary: Nobody knows whether Services work on some nodes.
              description: There is no result, because of ProbeNotRunning, on 2 online node(s) of the Site factory.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringnodesunchecked

  - name: a Site that is dark, but not one that is empty
    interval: 1m
    input_series:
      - {series: 'mooring_site_condition{site="shop", type="Ready", reason="NodesOffline"}', values: 0x20}
      - {series: 'mooring_site_condition{site="gpu", type="Ready", reason="NoNodes"}', values: 0x20}
    alert_rule_test:
      - {alertname: MooringSiteOffline, eval_time: 14m}
      - alertname: MooringSiteOffline
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop}
            exp_annotations:
              summary: Every node of a Site is offline.
              description: No kubelet of the Site shop reports.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringsiteoffline

  - name: once for a Service, but not while its pods are replaced
    interval: 1m
    input_series:
      - {series: 'mooring_service_fault_nodes{service="shop/cart", cause="NoEndpoints"}', values: 40x20}
      - {series: 'mooring_service_fault_nodes{service="shop/till", cause="NoEndpoints"}', values: 40x3 stale}
    alert_rule_test:
      - {alertname: MooringServiceAtFault, eval_time: 14m}
      - alertname: MooringServiceAtFault
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, service: shop/cart, cause: NoEndpoints}
            exp_annotations:
              summary: A checked Service is at fault.
              description: The Service shop/cart fails with NoEndpoints, as seen from 40 node(s).
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringserviceatfault

  - name: one alert for a Site that went dark in the middle of something
    interval: 1m
    input_series:
      - {series: 'mooring_leader', values: 1x40}
      - {series: 'mooring_site_condition{site="shop", type="Ready", reason="NodesOffline"}', values: 0x40}
      - {series: 'mooring_site_condition{site="shop", type="RollingOut", reason="WaitingForNode"}', values: 1x40}
      - {series: 'mooring_site_condition{site="shop", type="RolloutFailed", reason="NodeOffline"}', values: 1x40}
      - {series: 'mooring_nodes_doubly_served{site="shop"}', values: 1x40}
      - {series: 'mooring_nodes_unserved{site="shop"}', values: 0x40}
      - {series: 'mooring_nodes_reachability{site="shop", status="Unknown", cause="AgentNotRunning"}', values: 3x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 39m
        exp_samples:
          - {labels: '{alertname="MooringSiteOffline"}', value: 1}

  - name: one minor version behind is normal
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_kubelet_skew{site="shop", minors="0"}', values: 9x70}
      - {series: 'mooring_nodes_kubelet_skew{site="shop", minors="2"}', values: 2x70}
      - {series: 'mooring_nodes_kubelet_skew{site="shop", minors="4"}', values: 1x70}
      - {series: 'mooring_nodes_kubelet_skew{site="factory", minors="1"}', values: 5x70}
    alert_rule_test:
      - {alertname: MooringKubeletsBehind, eval_time: 59m}
      - alertname: MooringKubeletsBehind
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop}
            exp_annotations:
              summary: Kubelets are falling behind the API server.
              description: The kubelet is two or more minor versions behind on 3 node(s) of the Site shop.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringkubeletsbehind

  - name: a certificate that expires keeps its alert, and an unknown one has none
    interval: 1m
    input_series:
      - {series: 'mooring_nodes_certificate{site="shop", state="Expiring"}', values: 1x30 stale}
      - {series: 'mooring_nodes_certificate{site="shop", state="Expired"}', values: _x31 1x40}
      - {series: 'mooring_nodes_certificate{site="factory", state="Unknown"}', values: 5x70}
      - {series: 'mooring_nodes_certificate{site="factory", state="Valid"}', values: 5x70}
    alert_rule_test:
      - {alertname: MooringCertificatesExpiring, eval_time: 59m}
      - alertname: MooringCertificatesExpiring
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, site: shop}
            exp_annotations:
              summary: Kubelets have not renewed their certificates.
              description: The kubelet's certificate is near its end, or past it, on 1 node(s) of the Site shop.
              runbook_url: https://github.com/mooring-dev/mooring/blob/main/docs/metrics.md#mooringcertificatesexpiring
