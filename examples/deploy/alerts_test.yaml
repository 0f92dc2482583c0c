# Each case lists every alert that fires, so it also shows that the others do not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster, through a takeover and a short outage
    interval: 1m
    input_series:
      - {series: 'up{job="soloist", instance="a"}', values: 1x200 0 0 1x40}
      - {series: 'up{job="soloist", instance="b"}', values: 1x240}
      - {series: 'soloist_database_up{job="soloist", instance="b"}', values: 1x200 0 1x40}
      - {series: 'soloist_scrape_complete{job="soloist", instance="b"}', values: 1x200 0 1x40}
      - {series: 'soloist_no_singleton{job="soloist", instance="b"}', values: 0x201 1 0x40}
      - {series: 'soloist_term{job="soloist", instance="b"}', values: 40x200 42x40}
      - {series: 'soloist_paused{job="soloist", instance="b"}', values: 0x240}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="b", le="5"}', values: 0+59x240}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="b", le="15"}', values: 0+60x240}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="b", le="+Inf"}', values: 0+60x240}
      - {series: 'soloist_recent_runs{job="soloist", instance="b", state="skipped"}', values: 7x240}
      - {series: 'soloist_page_failing{job="soloist", instance="b", page="p"}', values: 0x199 1 1 1 0x40}
      - {series: 'soloist_page_overdue{job="soloist", instance="b", page="p"}', values: 0x199 1 1 1 0x40}
      - {series: 'soloist_findings{job="soloist", instance="b", severity="low"}', values: 3x240}
      - {series: 'soloist_mails_failed{job="soloist", instance="b"}', values: 2x240}
      - {series: 'soloist_mail_delay_seconds{job="soloist", instance="b"}', values: 20x240}
      # It has no timer for the index, and does not scan.
      - {series: 'soloist_index_age_seconds{job="soloist", instance="b"}', values: 90000x240}
      - {series: 'soloist_scan_complete{job="soloist", instance="b"}', values: 0x240}
      - {series: 'soloist_task_interval_seconds{job="soloist", instance="b", kind="index"}', values: 0x240}
      - {series: 'soloist_task_interval_seconds{job="soloist", instance="b", kind="scan"}', values: 0x240}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[4h])', eval_time: 4h, exp_samples: []}

  - name: no member is known
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, instance, page, kind) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="SoloistAllMembersDown"}', value: 1}]

  - name: one cluster of two is down, and the other has lost its database
    interval: 1m
    input_series:
      - {series: 'up{job="soloist-wiki", instance="a"}', values: 0x20}
      - {series: 'up{job="soloist", instance="b"}', values: 1x20}
      - {series: 'soloist_database_up{job="soloist", instance="b"}', values: 0x20}
      - {series: 'soloist_scrape_complete{job="soloist", instance="b"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SoloistAllMembersDown"}', value: 1}
          - {labels: '{alertname="SoloistMemberDown", instance="a"}', value: 1}
          - {labels: '{alertname="SoloistDatabaseDown", instance="b"}', value: 1}

  - name: a pause silences overdue pages, and is not forgotten
    interval: 1m
    input_series:
      - {series: 'up{job="soloist", instance="a"}', values: 1x130}
      - {series: 'soloist_paused{job="soloist", instance="a"}', values: 1x130}
      - {series: 'soloist_page_overdue{job="soloist", instance="a", page="p"}', values: 1x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h, exp_samples: []}
      - {expr: *firing, eval_time: 130m, exp_samples: [{labels: '{alertname="SoloistLeftPaused"}', value: 1}]}

  - name: all else goes wrong, and what two members report alerts once
    interval: 1m
    input_series:
      - {series: 'up{job="soloist", instance="a"}', values: 1x200}
      - {series: 'soloist_database_up{job="soloist", instance="a"}', values: 1x200}
      - {series: 'soloist_scrape_complete{job="soloist", instance="a"}', values: 0x200}
      - {series: 'soloist_no_singleton{job="soloist", instance="a"}', values: 1x200}
      - {series: 'soloist_no_singleton{job="soloist", instance="b"}', values: 1x200}
      - {series: 'soloist_term{job="soloist", instance="a"}', values: 1+1x200}
      - {series: 'soloist_paused{job="soloist", instance="a"}', values: 0x200}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="a", le="5"}', values: 0+30x200}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="a", le="15"}', values: 0+60x200}
      - {series: 'soloist_tick_lateness_seconds_bucket{job="soloist", instance="a", le="+Inf"}', values: 0+60x200}
      - {series: 'soloist_recent_runs{job="soloist", instance="a", state="missed"}', values: 1x200}
      - {series: 'soloist_recent_runs{job="soloist", instance="a", state="lost"}', values: 1x200}
      - {series: 'soloist_page_failing{job="soloist", instance="a", page="p"}', values: 1x200}
      - {series: 'soloist_page_failing{job="soloist", instance="b", page="p"}', values: 1x200}
      - {series: 'soloist_page_overdue{job="soloist", instance="a", page="p"}', values: 1x200}
      - {series: 'soloist_page_overdue{job="soloist", instance="b", page="p"}', values: 1x200}
      - {series: 'soloist_pages_invalid{job="soloist", instance="a"}', values: 1x200}
      - {series: 'soloist_task_failing{job="soloist", instance="a", kind="scan"}', values: 1x200}
      - {series: 'soloist_task_interval_seconds{job="soloist", instance="a", kind="index"}', values: 3600x200}
      - {series: 'soloist_task_interval_seconds{job="soloist", instance="a", kind="scan"}', values: 86400x200}
      - {series: 'soloist_index_age_seconds{job="soloist", instance="a"}', values: 0+60x200}
      - {series: 'soloist_scan_complete{job="soloist", instance="a"}', values: 0x200}
      - {series: 'soloist_findings{job="soloist", instance="a", severity="high"}', values: 2x200}
      - {series: 'soloist_findings{job="soloist", instance="b", severity="high"}', values: 2x200}
      - {series: 'soloist_findings{job="soloist", instance="a", severity="unknown"}', values: 1x200}
      - {series: 'soloist_mail_delay_seconds{job="soloist", instance="a"}', values: 0+60x200}
      - {series: 'soloist_mails_failed{job="soloist", instance="a"}', values: 0x170 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 200m
        exp_samples:
          - {labels: '{alertname="SoloistMetricsIncomplete", instance="a"}', value: 1}
          - {labels: '{alertname="SoloistNoSingleton"}', value: 1}
          - {labels: '{alertname="SoloistSingletonUnstable"}', value: 1}
          - {labels: '{alertname="SoloistTicksLate"}', value: 1}
          - {labels: '{alertname="SoloistTicksMissed"}', value: 1}
          - {labels: '{alertname="SoloistRunsLost"}', value: 1}
          - {labels: '{alertname="SoloistPageFailing", page="p"}', value: 1}
          - {labels: '{alertname="SoloistPageOverdue", page="p"}', value: 1}
          - {labels: '{alertname="SoloistPageInvalid"}', value: 1}
          - {labels: '{alertname="SoloistTaskFailing", kind="scan"}', value: 1}
          - {labels: '{alertname="SoloistIndexStale"}', value: 1}
          - {labels: '{alertname="SoloistScanIncomplete"}', value: 1}
          - {labels: '{alertname="SoloistVulnerabilities"}', value: 1}
          - {labels: '{alertname="SoloistMailDelayed"}', value: 1}
          - {labels: '{alertname="SoloistMailFailed"}', value: 1}
    alert_rule_test:
      - alertname: SoloistVulnerabilities
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: soloist, severity: warning}
            exp_annotations: {summary: "Open findings of critical, high or unknown severity: 3. See worker vulnerabilities."}
