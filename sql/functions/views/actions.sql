-- Who did what, from the command line or the dashboard. operating/journal.sql writes the entries.
create or replace view moonq.actions as
select
  j.at, j.role, j.actor, j.action,
  (
    select string_agg(key || '=' || coalesce(value, '(withheld)'), ' ' order by key collate "C")
    from jsonb_each_text(j.subject)
  ) as subject,
  j.tasks
from moonq._journal j
where j.at >= now() - interval '90 days';
