# Goes after your own values. The steps are those of docs/xwiki-guide.md.
customConfigs:
  xwiki.properties:
    # The pod's name, which is the worker's id too. Members on a shared volume would otherwise share one.
    observation.remote.id: ${env:HOSTNAME}
    # Step 4, jobs:
    # scheduler.enabled: "false"
    # Step 5, the index and the scan. List your Maven repositories, and no other:
    # extension.repositories: ["releases:maven:https://maven.example.com/public"]
    # extension.security.scan.enabled: "false"
    # Step 6, live mail. This is a hundred years:
    # notifications.emails.live.graceTime: "52560000"
