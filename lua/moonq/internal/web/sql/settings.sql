-- For one transaction. A queue's statistics are always stale, so the planner is held to the
-- indexes; only work in the background ($2) may read them in bulk.
select set_config('statement_timeout', $1, true),
  set_config('client_connection_check_interval', '1s', true),
  set_config('plan_cache_mode', 'force_custom_plan', true),
  set_config('jit', 'off', true),
  set_config('max_parallel_workers_per_gather', '0', true),
  set_config('enable_seqscan', 'off', true),
  set_config('enable_sort', 'off', true),
  set_config('enable_incremental_sort', 'off', true),
  set_config('enable_bitmapscan', $2, true),
  set_config('timezone', 'UTC', true),
  set_config('extra_float_digits', '3', true)
