-- A format 2 order that was charged, took two signals, and failed. Two more signals are unread.
select moonq._beat(1, 'old:1', true, '{order}', null, 10, true, 3600);
select moonq.enqueue('order', '"approved"') as id \gset
select moonq.signal(:'id', 'go', to_jsonb(n)) from generate_series(1, 4) n;
select pg_temp.claim('order', 1);
select moonq._save_step(:'id', 1, 'charge', 'step', '1', 'refund', 'key');
select moonq._take_signal(:'id', 1, 'go (signal 1)', 'go', null);
select moonq._take_signal(:'id', 1, 'go (signal 2)', 'go', null);
select moonq._settle(jsonb_build_array(jsonb_build_object(
  'id', :'id', 'token', 1, 'verdict', 'fail', 'message', 'it broke'
)));

-- Another has timed out, and has snoozed since.
select moonq.enqueue('order', '"timed out"') as id \gset
select pg_temp.claim('order', 1);
select moonq._take_signal(:'id', 1, 'go (signal 1)', 'go', 0);
select moonq._settle(jsonb_build_array(jsonb_build_object(
  'id', :'id', 'token', 1, 'verdict', 'snooze', 'delay', 0
)));
select moonq.signal(:'id', 'go', to_jsonb(n)) from generate_series(1, 3) n;
