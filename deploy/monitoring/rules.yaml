# Every node reports the whole cluster's figures, so each rule takes `max` over nodes before it adds up.
# With several clusters in one Prometheus, add the label that tells them apart to each `by` and `on`.
groups:
  - name: agent-reach
    rules:
      - record: tenant_status:agent_reach_calls:increase15m
        expr: sum by (tenant, status) (max by (tenant, action, status) (increase(agent_reach_calls_total[15m])))
      - record: tenant:agent_reach_failures:increase15m
        expr: sum by (tenant) (tenant_status:agent_reach_calls:increase15m{status=~"system_error|unknown|partial|degraded"})
      - record: tenant:agent_reach_judged:increase15m
        expr: sum by (tenant) (tenant_status:agent_reach_calls:increase15m{status=~"success|system_error|unknown|partial|degraded"})
      - record: tenant_le:agent_reach_sync_call_seconds:increase15m
        expr: sum by (tenant, le) (max by (tenant, action, le) (increase(agent_reach_sync_call_seconds_bucket[15m])))
      - record: tenant_le:agent_reach_async_call_seconds:increase15m
        expr: sum by (tenant, le) (max by (tenant, action, le) (increase(agent_reach_async_call_seconds_bucket[15m])))

      - alert: AgentReachDown
        expr: up{job="agent-reach"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. Check the gateway, its database and the token."
      - alert: AgentReachSuccessRateLow
        expr: |
          1 - tenant:agent_reach_failures:increase15m / tenant:agent_reach_judged:increase15m
            < on (tenant) max by (tenant) (agent_reach_success_target_ratio)
          and tenant:agent_reach_failures:increase15m >= 5
          and tenant:agent_reach_judged:increase15m >= 20
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls succeed in {{ $labels.tenant }}. See `agent-reach stats connectors`."
      - alert: AgentReachSyncCallsSlow
        expr: |
          histogram_quantile(0.95, tenant_le:agent_reach_sync_call_seconds:increase15m)
            > on (tenant) max by (tenant) (agent_reach_sync_p95_target_seconds)
          and on (tenant) tenant_le:agent_reach_sync_call_seconds:increase15m{le="+Inf"} >= 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The p95 of sync calls in {{ $labels.tenant }} is {{ $value | humanizeDuration }}."
      - alert: AgentReachAsyncCallsSlow
        expr: |
          histogram_quantile(0.95, tenant_le:agent_reach_async_call_seconds:increase15m)
            > on (tenant) max by (tenant) (agent_reach_async_p95_target_seconds)
          and on (tenant) tenant_le:agent_reach_async_call_seconds:increase15m{le="+Inf"} >= 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The p95 of async calls in {{ $labels.tenant }} is {{ $value | humanizeDuration }}."
      - alert: AgentReachCallbacksUndelivered
        expr: max by (tenant) (agent_reach_undelivered_callbacks) > max by (tenant) (agent_reach_undelivered_target_callbacks)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has dead callbacks. See `agent-reach callback list --state dead`."
      - alert: AgentReachUnknownWrites
        expr: max by (tenant) (agent_reach_unknown_tasks) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has writes that may have happened. See `agent-reach task list --state UNKNOWN`."
