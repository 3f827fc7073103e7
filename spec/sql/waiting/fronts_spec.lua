local flow = require "spec.support.flow"

it("many lines that move back together keep the order of their retried tasks", function()
  local LINES = 30
  local q, db = flow.start()
  flow.read_committed(q, db)
  flow.stop_healing(db)
  q:query(
    [[select moonq.enqueue('a', to_jsonb(place), serial_key => line::text)
      from generate_series(1, 4) place, generate_series(1, $1) line order by place]],
    LINES
  )
  -- One line at a time, so that each saves its third task as its front.
  for _, task in ipairs(q:query("select id from moonq.tasks where payload <= '2' order by _seq")) do
    assert(q:cancel(task.id))
  end

  q:transaction(function(tx)
    tx:query("select moonq.retry(id) from moonq.tasks where payload <= '2'")
    tx:query("select moonq.cancel(id) from moonq.tasks where payload = '3'")
  end)
  flow.drain(q, "a")

  local ORDERS = [[
    select places, count(*) as lines
    from (
      select string_agg(payload::text, ' ' order by started_at) as places
      from moonq.tasks where status = 'done' group by serial_key
    ) orders
    group by places]]
  assert.same({ { places = "1 2 4", lines = LINES } }, (q:query(ORDERS)))
end)
