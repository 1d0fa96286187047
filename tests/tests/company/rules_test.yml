rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a late queue and a silent host are reported, though every fourth scrape fails
    interval: 1m
    input_series:
      - { series: 'workrole_oldest_ready_job_age_seconds{instance="a",queue="late"}', values: 400x2 stale 600x2 stale 800x2 stale }
      - { series: 'workrole_oldest_ready_job_age_seconds{instance="a",queue="fine"}', values: 5x12 }
      - { series: 'workrole_host_heartbeat_age_seconds{instance="a",host="alpha",id="1"}', values: 1x12 }
      - { series: 'workrole_host_heartbeat_age_seconds{instance="a",host="beta",id="2"}', values: 60x2 stale 300x2 stale 540x2 stale }
      - { series: 'workrole_store_up{instance="a"}', values: 1x2 stale 1x2 stale 1x2 stale }
    promql_expr_test:
      - { expr: &firing 'count by (alertname, queue, host) (ALERTS{alertstate="firing"})', eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="WorkroleQueueLate",queue="late"}', value: 1 }
          - { labels: '{alertname="WorkroleHostSilent",host="beta"}', value: 1 }

  - name: the last figures of a host that has gone raise nothing
    interval: 1m
    input_series:
      - { series: 'workrole_oldest_ready_job_age_seconds{instance="a",queue="q"}', values: 0 400 stale }
      - { series: 'workrole_host_heartbeat_age_seconds{instance="a",host="beta",id="2"}', values: 1 40 stale }
      - { series: 'workrole_store_up{instance="b"}', values: 1x20 }
    promql_expr_test:
      - { expr: &ever 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 20m, exp_samples: [] }

  - name: it is down when no host reaches the store, or none answers
    interval: 1m
    input_series:
      - { series: 'workrole_store_up{instance="a"}', values: 0x20 stale }
      - { series: 'workrole_store_up{instance="b"}', values: 1x10 0x9 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: &down [{ labels: '{alertname="WorkroleDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 40m, exp_samples: *down }

  - name: old deaths raise nothing, through a new Prometheus, a failed scrape, a new host, retries and a restored store
    interval: 1m
    input_series:
      - { series: 'workrole_jobs_dead_total{instance="a",queue="mail"}', values: 9x19 stale 9x19 stale }
      - { series: 'workrole_jobs_dead_total{instance="b",queue="mail"}', values: _x42 9x70 0x40 }
      - { series: 'workrole_jobs{instance="a",queue="mail",state="dead"}', values: 9x19 stale 9x19 stale }
      - { series: 'workrole_jobs{instance="b",queue="mail",state="dead"}', values: _x42 9x10 0x100 }
      - { series: 'workrole_store_up{instance="a"}', values: 1x19 stale 1x19 stale }
      - { series: 'workrole_store_up{instance="b"}', values: _x42 1x110 }
    promql_expr_test:
      - { expr: *ever, eval_time: 150m, exp_samples: [] }

  - name: each death is reported for 15 minutes
    interval: 1m
    input_series:
      # Its dead jobs are retried and die again between two scrapes, as both hosts report.
      - { series: 'workrole_jobs_dead_total{instance="a",queue="retried"}', values: 50x29 90x40 }
      - { series: 'workrole_jobs_dead_total{instance="b",queue="retried"}', values: 50x29 90x40 }
      - { series: 'workrole_jobs{instance="a",queue="retried",state="dead"}', values: 50x29 40x40 }
      # A job dies in the 20 minutes between one host and the next.
      - { series: 'workrole_jobs_dead_total{instance="a",queue="unseen"}', values: 3x9 stale }
      - { series: 'workrole_jobs_dead_total{instance="c",queue="unseen"}', values: _x30 4x40 }
      # The queue is first seen with a death.
      - { series: 'workrole_jobs_dead_total{instance="a",queue="new"}', values: _x30 1x40 }
      # The store has been restored from a backup.
      - { series: 'workrole_jobs_dead_total{instance="a",queue="restored"}', values: 70x9 0x19 1x40 }
      # The host has no counter.
      - { series: 'workrole_jobs{instance="a",queue="uncounted",state="dead"}', values: 5x29 6x40 }
      - { series: 'workrole_store_up{instance="a"}', values: 1x70 }
    promql_expr_test:
      - { expr: *ever, eval_time: 29m, exp_samples: [] }
      - expr: *firing
        eval_time: 31m
        exp_samples: &dead
          - { labels: '{alertname="WorkroleJobsDead",queue="retried"}', value: 1 }
          - { labels: '{alertname="WorkroleJobsDead",queue="unseen"}', value: 1 }
          - { labels: '{alertname="WorkroleJobsDead",queue="new"}', value: 1 }
          - { labels: '{alertname="WorkroleJobsDead",queue="restored"}', value: 1 }
          - { labels: '{alertname="WorkroleJobsDead",queue="uncounted"}', value: 1 }
      - { expr: *firing, eval_time: 43m, exp_samples: *dead }
      - { expr: *firing, eval_time: 47m, exp_samples: [] }
