-- What operators have done: see functions/operating/journal.sql.
create table moonq._journal (
  id bigint generated always as identity primary key,
  at timestamptz not null default clock_timestamp(),
  role name not null,
  actor text,
  action text collate "C" not null,
  subject jsonb not null, -- an object, in which null stands for a text that is withheld
  tasks bigint
);
create index _journal_by_time on moonq._journal (at);
