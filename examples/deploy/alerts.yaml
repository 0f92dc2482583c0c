# Prometheus alert rules. Scrape every member of a cluster in one job, whose name
# begins with "soloist". To test: promtool test rules alerts_test.yaml
groups:
  - name: soloist
    rules:
      - alert: SoloistMemberDown
        expr: up{job=~"soloist.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Read its log, and check the token that Prometheus sends."
      - alert: SoloistAllMembersDown
        expr: max by (job) (up{job=~"soloist.*"}) == 0 or absent(up{job=~"soloist.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No member answers, so no background work may be happening. Start one, or run worker doctor with its flags."
      - alert: SoloistDatabaseDown
        expr: soloist_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach PostgreSQL, and starts nothing until it can. Run worker doctor."
      - alert: SoloistMetricsIncomplete
        expr: soloist_scrape_complete == 0 and soloist_database_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read all its metrics, so other alerts may be silent. Its log says why."
      - alert: SoloistNoSingleton
        expr: min by (job) (soloist_no_singleton) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "There is no singleton, so nothing runs. worker status gives each member's reason."
      - alert: SoloistSingletonUnstable
        expr: max by (job) (soloist_term) - max by (job) (soloist_term offset 15m) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The role moved {{ $value }} times in 15 minutes. worker terms says why; consider a longer --lease."
      - alert: SoloistLeftPaused
        expr: max by (job) (soloist_paused) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The cluster has been paused for two hours. End that with worker resume."
      - alert: SoloistTicksLate
        expr: histogram_quantile(0.9, sum by (job, le) (rate(soloist_tick_lateness_seconds_bucket[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs start over 5 seconds late. If runs are queued, raise --max-runs; otherwise look at the database's load."
      - alert: SoloistTicksMissed
        expr: max by (job) (soloist_recent_runs{state="missed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Ticks were left out. See worker runs list --state missed."
      - alert: SoloistRunsLost
        expr: max by (job) (soloist_recent_runs{state="lost"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A member died during a run, which may be half done. See worker runs list --state lost."
      - alert: SoloistPageFailing
        expr: max by (job, page) (soloist_page_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Page {{ $labels.page }} is failing. worker runs list --page gives the reason."
      - alert: SoloistPageOverdue
        expr: max by (job, page) (soloist_page_overdue) == 1 unless on (job) soloist_paused == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Page {{ $labels.page }} should have succeeded by now. See its runs, and worker status."
      - alert: SoloistPageInvalid
        expr: max by (job) (soloist_pages_invalid) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A page is invalid and will not run. worker status names it."
      - alert: SoloistTaskFailing
        expr: max by (job, kind) (soloist_task_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} task has failed. worker tasks list gives the reason."
      - alert: SoloistIndexStale
        expr: max by (job) (soloist_index_age_seconds > ignoring (kind) (3 * soloist_task_interval_seconds{kind="index"} > 0))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The extension index is older than three of its intervals. See worker tasks list."
      - alert: SoloistScanIncomplete
        expr: min by (job) (soloist_scan_complete) == 0 and on (job) soloist_task_interval_seconds{kind="scan"} > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The security scan is missing, stale or partial, so vulnerabilities may go unseen. worker vulnerabilities says why."
      - alert: SoloistVulnerabilities
        expr: sum by (job) (max by (job, severity) (soloist_findings{severity=~"critical|high|unknown"})) > 0
        labels: {severity: warning}
        annotations:
          summary: "Open findings of critical, high or unknown severity: {{ $value }}. See worker vulnerabilities."
      - alert: SoloistMailDelayed
        expr: max by (job) (soloist_mail_delay_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail has been due for over half an hour. worker status says what holds it up."
      - alert: SoloistMailFailed
        expr: max by (job) (soloist_mails_failed) > max by (job) (soloist_mails_failed offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "Mail was given up in the last hour. See worker mails list --state failed."
