-- Splitting a batch whose tasks go back to the queue: see functions/lifecycle/splitting.sql.
alter table moonq.tasks add column _batch_limit integer;
alter table moonq._types add column batch_size integer;
