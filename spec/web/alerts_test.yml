# For `promtool test rules`. In each test the database "a" is in trouble, and "b" is not.
rule_files: [../../docs/alerts.yml]
tests:
  - name: a first failure fires, whether or not its counter was at 0 before, and then clears
    interval: 1m
    input_series:
      - series: moonq_tasks_finished_total{instance="a", type="known", status="error"}
        values: 0x29 1x40
      - series: moonq_tasks_finished_total{instance="a", type="new", status="error"}
        values: _x30 1x40
      - series: moonq_tasks_finished_total{instance="b", type="new", status="error"}
        values: 3x14 stale 3x55
    promql_expr_test:
      - expr: count by (instance, type) (ALERTS{alertname="MoonqTasksGivenUp"})
        eval_time: 30m
        exp_samples:
          - { labels: '{instance="a", type="known"}', value: 1 }
          - { labels: '{instance="a", type="new"}', value: 1 }
      - expr: ALERTS{alertname="MoonqTasksGivenUp"}
        eval_time: 50m
        exp_samples: []

  - name: a pause silences the backlogs of its own database only
    interval: 1m
    input_series:
      - { series: 'moonq_oldest_due_age_seconds{instance="a", queue="q", type="t"}', values: 900x9 }
      - { series: 'moonq_oldest_due_age_seconds{instance="b", queue="q", type="t"}', values: 900x9 }
      - series: moonq_oldest_limited_age_seconds{instance="a", queue="q", type="t"}
        values: 4000x9
      - series: moonq_oldest_limited_age_seconds{instance="b", queue="q", type="t"}
        values: 4000x9
      - { series: 'moonq_queue_paused{instance="a", queue="q"}', values: 0x9 }
      - { series: 'moonq_queue_paused{instance="b", queue="q"}', values: 1x9 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertname=~".*Backlog"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="MoonqBacklog", instance="a"}', value: 1 }
          - { labels: '{alertname="MoonqLimitedBacklog", instance="a"}', value: 1 }

  - name: a healthy database hides none of another's problems
    interval: 1m
    input_series:
      - { series: 'moonq_database_up{instance="a"}', values: 0x9 }
      - { series: 'moonq_database_up{instance="b"}', values: 1x9 }
      - { series: 'moonq_workers{instance="a"}', values: 0x9 }
      - { series: 'moonq_workers{instance="b"}', values: 2x9 }
      - { series: 'moonq_problems{instance="a", kind="dead_worker"}', values: 1x9 }
      - { series: 'moonq_problems{instance="b", kind="dead_worker"}', values: 0x9 }
      - { series: 'moonq_problems{instance="a", kind="stuck_backlog"}', values: 1x9 }
      - { series: 'moonq_problems{instance="b", kind="stuck_backlog"}', values: 0x9 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="MoonqBacklogStuck", instance="a"}', value: 1 }
          - { labels: '{alertname="MoonqDatabaseDown", instance="a"}', value: 1 }
          - { labels: '{alertname="MoonqProblem", instance="a"}', value: 1 }
          - { labels: '{alertname="MoonqWorkersDead", instance="a"}', value: 1 }

  - name: one dashboard that is down is missed, though the other answers
    interval: 1m
    input_series:
      - { series: 'up{instance="a"}', values: 1x4 0x20 }
      - { series: 'up{instance="b"}', values: 1x25 }
      - { series: 'up{instance="something else"}', values: 0x25 }
      - { series: 'moonq_database_up{instance="a"}', values: 1x4 stale }
      - { series: 'moonq_database_up{instance="b"}', values: 1x25 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="MoonqNotMonitored", instance="a"}', value: 1 }
