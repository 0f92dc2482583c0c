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
    # Imports run one way: cmd/worker > api > index, mail > jobs > pages, lock.
    # Packages on one level do not import each other. Tests may wire up anything.
    depguard:
      rules:
        lock:
          files: ["${base-path}/lock/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/api
            - pkg: github.com/soloist/soloist/index
            - pkg: github.com/soloist/soloist/mail
            - pkg: github.com/soloist/soloist/jobs
            - pkg: github.com/soloist/soloist/pages
        pages:
          files: ["${base-path}/pages/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/api
            - pkg: github.com/soloist/soloist/index
            - pkg: github.com/soloist/soloist/mail
            - pkg: github.com/soloist/soloist/jobs
            - pkg: github.com/soloist/soloist/lock
        jobs:
          files: ["${base-path}/jobs/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/api
            - pkg: github.com/soloist/soloist/index
            - pkg: github.com/soloist/soloist/mail
        index:
          files: ["${base-path}/index/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/api
            - pkg: github.com/soloist/soloist/mail
        mail:
          files: ["${base-path}/mail/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/api
            - pkg: github.com/soloist/soloist/index
        xwiki-adapter:
          files: ["$all", "!${base-path}/cmd/worker/**", "!${base-path}/internal/xwiki/**", "!$test"]
          deny:
            - pkg: github.com/soloist/soloist/internal/xwiki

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
