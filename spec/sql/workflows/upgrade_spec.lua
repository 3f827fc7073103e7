-- What format 3 has to work out about the workflows that an earlier release has stored.
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local hostile = require "spec.support.hostile"
local process = require "spec.support.process"
local released = require "spec.support.released"

local WORKFLOWS = [[
  insert into moonq.tasks (type, status, serial_key)
  values ('first', 'pending', null), ('second', 'pending', null), ('order', 'error', 'customer');
  create temporary view ids as select type, id from moonq.tasks;

  insert into moonq.tasks (type, status, parent_id)
  select child, status, (select id from ids where type = parent)
  from (values
    ('shared', 'pending', 'first'), ('own', 'pending', 'first'),
    ('refund', 'error', 'order'), ('release', 'pending', 'order')
  ) children (child, status, parent);

  insert into moonq._steps (task_id, name, kind, value)
  select spawner.id, child.type, 'spawn', to_jsonb(child.id)
  from ids spawner, ids child
  where (spawner.type, child.type) in (('first', 'shared'), ('first', 'own'), ('second', 'shared'));

  insert into moonq._steps (task_id, name, kind, undo, undo_id)
  select parent_id, type, 'step', type, id from moonq.tasks where type in ('refund', 'release');
  insert into moonq._dependencies (needs_id, task_id, state)
  select undo_id, task_id, 'met' from moonq._steps where undo_id is not null;]]

it("an upgrade finds the shared children, the failed undos and the lines that wait", function()
  local db = database.create { empty = true }
  released(db, 2)
  db:psql(hostile.unpublished(db, WORKFLOWS))
  process.output { process.MOONQ, "migrate", "--database", db.url }
  local q = flow.connect(db)
  local function id_of(type)
    return flow.value(q, "select id from moonq.tasks where type = $1", type)
  end

  q:cancel(id_of("first"))
  assert.equal("pending cancelled", flow.statuses(q, { id_of("shared"), id_of("own") }))
  assert.equal(id_of("refund"), flow.value(q, "select task_id from moonq._undo_problems()"))

  flow.sweep(q)
  flow.sweep(q)
  local next_id = q:enqueue("next", {}, { serial_key = "customer" })
  assert.is_nil(flow.claim(q, "next"))
  flow.drain(q, "release")
  assert.same({ next_id }, flow.drain(q, "next"))
end)
