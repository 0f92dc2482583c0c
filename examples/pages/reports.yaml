# It takes longer than its period, so every other tick is skipped, and says why.
id: Example.SlowExport
name: A slow export
cron: "*/10 * * * * ?"
action:
  http: {url: "/export?takes=14s"}
overlap: skip
---
# The app fails the first attempt of each run.
id: Example.FlakySync
name: A flaky sync
cron: "5/20 * * * * ?"
action:
  http:
    url: /flaky
    headers: {Authorization: "Bearer ${app-key}"} # a file in --secrets-dir
retries: 2
---
id: Example.NightlyReport
name: Nightly report
cron: 0 30 2 ? * MON-FRI
time_zone: Europe/Paris
action:
  http: {url: /reports/nightly, body: '{"format": "pdf"}'}
missed: once
timeout: 20m
