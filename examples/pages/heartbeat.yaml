# The least that a page needs. A path is called on the app beside the singleton.
id: Example.Heartbeat
cron: "*/2 * * * * ?"
action:
  http: {url: /heartbeat}
