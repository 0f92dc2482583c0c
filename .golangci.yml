version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign

  settings:
    # Imports run one way: cmd/worker > api > index, mail > jobs > pages, lock > internal.
    # Each layer names what it may import of ours, and a new package starts at the
    # bottom. Tests may wire up anything.
    depguard:
      rules:
        bottom:
          files:
            - "$all"
            - "!${base-path}/{api,cmd,index,integration,jobs,mail,pages}/**"
            - "!${base-path}/internal/{doctor,metrics,pgtest,standin,xwiki}/**"
            - "!$test"
          list-mode: lax
          deny: &ours [{pkg: github.com/soloist/soloist/}]
          allow:
            - github.com/soloist/soloist/internal/
        pages:
          files: ["${base-path}/pages/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/pages/
        jobs:
          files: ["${base-path}/jobs/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/jobs/
            - github.com/soloist/soloist/lock
            - github.com/soloist/soloist/migrations
            - github.com/soloist/soloist/pages
        mail:
          files: ["${base-path}/mail/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/jobs
            - github.com/soloist/soloist/lock
            - github.com/soloist/soloist/pages
        index:
          files: ["${base-path}/index/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/index/
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/jobs
            - github.com/soloist/soloist/lock
            - github.com/soloist/soloist/pages
        index-parts:
          files: ["${base-path}/index/*/**", "${base-path}/internal/standin/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/index/
            - github.com/soloist/soloist/internal/bounded
            - github.com/soloist/soloist/internal/filetree
            - github.com/soloist/soloist/internal/loop
            - github.com/soloist/soloist/internal/xmldoc
        below-api:
          files: ["${base-path}/internal/{doctor,metrics,xwiki}/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/index
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/jobs
            - github.com/soloist/soloist/lock
            - github.com/soloist/soloist/mail
            - github.com/soloist/soloist/migrations
            - github.com/soloist/soloist/pages
        pgtest:
          files: ["${base-path}/internal/pgtest/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/soloist/soloist/internal/
            - github.com/soloist/soloist/migrations

        # These parts of internal stand higher, and so few may import them.
        doctor:
          files: ["$all", "!${base-path}/{api,cmd}/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/doctor
        wiring:
          files: ["$all", "!${base-path}/cmd/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/inbox
            - pkg: github.com/soloist/soloist/internal/metrics
            - pkg: github.com/soloist/soloist/internal/standin
        private-postgres:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/internal/pgtest/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/privatepg
        xwiki-adapter:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/internal/xwiki/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/xwiki
        test-support:
          files: ["$all", "!${base-path}/internal/xwiki/xwikitest/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/pgtest
            - pkg: github.com/soloist/soloist/internal/xwiki/xwikitest

    errcheck:
      # Rolling back is a deferred fallback, and fails by design after a commit.
      exclude-functions:
        - (github.com/jackc/pgx/v5.Tx).Rollback

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: atomic
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: identical-branches
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unconditional-recursion
        - name: var-naming
        - name: waitgroup-by-value

  exclusions:
    presets:
      - std-error-handling # unchecked Close, Flush, Remove and printing

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
