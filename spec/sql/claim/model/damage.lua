-- What a trial may do to the hints.
local damage = {}

local SOME = " where random() < 0.5"

damage.TO_TABLES = {
  "delete from moonq._turns",
  "delete from moonq._turns" .. SOME,
  "delete from moonq._turns where kind in ('reminder', 'limit_change')",
  "delete from moonq._turns where kind = 'fold'",
  "insert into moonq._turns table moonq._turns",
  "update moonq._turns set author = '3'" .. SOME,
  "update moonq._turns set author = '9999999999'" .. SOME,
  "update moonq._turns set run_at = run_at + '1 day'" .. SOME,
  "update moonq._turns set run_at = run_at - interval '1 day', seq = seq + 5" .. SOME,
  "update moonq._turns set urgency = urgency + 2" .. SOME,
  "update moonq._turns set priority = priority + 1" .. SOME,
  "update moonq._turns set rank = floor(random() * 3) * 1000" .. SOME,
  "update moonq._turns set holder = 'nobody'" .. SOME,
  "update moonq._turns set tenant = 'a'" .. SOME,
  "update moonq._turns set kind = 'task' where kind = 'lane'",
  "update moonq._turns set list = (enum_range(list))[ceil(random() * 8)]" .. SOME,
  "delete from moonq._buckets" .. SOME,
  "update moonq._buckets set running = '{}'",
  "update moonq._buckets set first_plain = null, first_fair = null",
  "update moonq._buckets set first_plain = moonq._end_of(9), first_fair = moonq._end_of(9)",
  "update moonq._buckets set first_plain = moonq._start_of(-9), first_fair = moonq._start_of(-9)",
  "update moonq._buckets set reminder_at = now() + '1 year'",
  "delete from moonq._recounts",
  "insert into moonq._recounts values (1e9, null)",
  "insert into moonq._recounts values (1e9, '{1/1}')",
}

damage.TO_CURSORS = {
  '{"plain": null, "fair": null, "arriving": null, "later": null}',
  '{"plain": {"known": ["(0,1)", "(0,2)", "(999,1)"], "unread": null}}',
  '{"fair": {"known": ["(0,3)", "(0,4)", "(0,5)"], "unread": null}}',
  '{"seen": "9999999999:9999999999:", "last_claim": null}',
  '{"next_due_at": "infinity"}',
}

return damage
