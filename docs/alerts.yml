# Prometheus alert rules for `moonq web`. Name this file under rule_files: see monitoring.md.
# Each rule compares only series of one instance, so several databases can share them.
groups:
  - name: moonq
    rules:
      # These two have waited already: for a lease to lapse, and for five minutes without a start.
      - alert: MoonqWorkersDead
        expr: moonq_problems{kind="dead_worker"} > 0 and ignoring (kind) moonq_workers == 0
        labels: { severity: critical }
        annotations:
          summary: Every worker has stopped answering.
          description: Start one with `moonq work`. It takes over the dead ones' tasks.

      - alert: MoonqBacklogStuck
        expr: moonq_problems{kind="stuck_backlog"} > 0
        labels: { severity: critical }
        annotations:
          summary: Tasks are due and have a worker, but none has started for five minutes.
          description: "`moonq doctor` names the queue and the type."

      - alert: MoonqProblem
        expr: moonq_problems{kind!="stuck_backlog"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "moonq has {{ $value }} problems of the kind {{ $labels.kind }}."
          description: "`moonq doctor` and the dashboard's overview give each with its remedy."

      - alert: MoonqDatabaseDown
        expr: moonq_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The queue's database does not answer.

      - alert: MoonqNotMonitored
        expr: >-
          absent(moonq_database_up)
          or (up == 0 and last_over_time(moonq_database_up[7d]))
          or moonq_figure_age_seconds{figure="problems"} > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "`moonq web` is down, or cannot look for problems. Its log says why."

      - alert: MoonqBacklog
        expr: moonq_oldest_due_age_seconds > 300 unless ignoring (type) moonq_queue_paused == 1
        labels: { severity: warning }
        annotations:
          summary: >-
            A {{ $labels.type }} in {{ $labels.queue }} has been due for
            {{ $value | humanizeDuration }}.

      - alert: MoonqLimitedBacklog
        expr: moonq_oldest_limited_age_seconds > 3600 unless ignoring (type) moonq_queue_paused == 1
        labels: { severity: warning }
        annotations:
          summary: >-
            A tenant's limit has held back a {{ $labels.type }} in {{ $labels.queue }} for
            {{ $value | humanizeDuration }}.
          description: The dashboard's Tenants page shows whose backlog it is.

      # A counter that is above 0 when it first appears has risen too, though `increase` can't tell.
      - alert: MoonqTasksGivenUp
        expr: >-
          increase(moonq_tasks_finished_total{status="error"}[15m]) > 0
          or (
            moonq_tasks_finished_total{status="error"} > 0
            unless last_over_time(moonq_tasks_finished_total{status="error"}[10m] offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: Tasks of the type {{ $labels.type }} have failed for good.
          description: The dashboard's Failures page groups them by cause.
