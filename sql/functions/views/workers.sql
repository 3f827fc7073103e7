-- One row for each lease: a host's, or that of a claim made through the module.
-- For a minute, one may stand for such a claim whose reply was lost: see `_refund`.
create or replace view moonq.workers as
select
  id, name, is_host,
  expires_at > now() as is_live,
  types, queues, concurrency, listening,
  (select count(*) from moonq.tasks t where t.status = 'running' and t._worker = w.id) as running,
  started_at,
  expires_at - lease as seen_at,
  expires_at
from moonq._workers w;
