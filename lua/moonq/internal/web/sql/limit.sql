-- The run-time limit on type $1 or queue $2, with per_key $3 and limit_key $4. Always one row.
select
  max(most) filter (where period is null) as concurrency,
  max(most || '/' || moonq._period_text(period)) as rate
from moonq._limits
where scope = case when $1::text is null then 'queue' else 'type' end
  and name = coalesce($1, $2)
  and not declared
  and per_key = $3
  and coalesce(limit_key, '') = coalesce($4, '')
