id: Example.DiskUsage
name: A program from --commands-dir
cron: 0 * * * * ?
action:
  command: {argv: [disk-usage, /]}
---
id: Example.ExpireSessions
name: SQL, as the role of --sql-url
cron: 30 * * * * ?
action:
  sql: DELETE FROM sessions WHERE expires < now()
