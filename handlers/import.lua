-- Imports a catalogue of any size, which has a JSON object on each line: {"file": "spring.jsonl"}
-- The file is read as it arrives and saved in parts, so it may be far larger than `memory`. A retry
-- starts again from the top, which is harmless: a product that is saved twice is saved the same.
--
--   CREATE TABLE products (sku text PRIMARY KEY, name text NOT NULL, cents bigint NOT NULL);
local moonq = require "moonq"
local setting = require "_setting"

local BYTES_IN_A_PART = 256 * 1024

local SAVE = [[
  INSERT INTO products (sku, name, cents)
  SELECT DISTINCT ON (sku) sku, name, cents
  FROM jsonb_to_recordset($1::text::jsonb) AS p (line bigint, sku text, name text, cents bigint)
  ORDER BY sku, line DESC
  ON CONFLICT (sku) DO UPDATE SET name = excluded.name, cents = excluded.cents]]

---@param value any
---@return boolean
local function is_text(value)
  return type(value) == "string" and utf8.len(value) ~= nil and not value:find("\0", 1, true)
end

---@param line string
---@param number integer
---@return table?
local function product_in(line, number)
  local is_json, item = pcall(moonq.json.decode, line)
  if not is_json or type(item) ~= "table" then
    return nil
  elseif is_text(item.sku) and is_text(item.name) and math.type(item.cents) == "integer" then
    return { line = number, sku = item.sku, name = item.name, cents = item.cents }
  end
end

---@param task moonq.Task
---@param catalogue moonq.http.Stream
---@return integer products
local function import(task, catalogue)
  local part, bytes, number, saved = moonq.array(), 0, 0, 0
  local function save()
    task.db:query(SAVE, moonq.json.encode(part))
    saved, part, bytes = saved + #part, moonq.array(), 0
    task:progress(nil, ("Imported %d products."):format(saved))
  end
  for line in catalogue:lines() do -- raises if the file stalls or is cut short
    number, bytes = number + 1, bytes + #line
    local product = product_in(line, number)
    if product then
      table.insert(part, product)
    elseif line:find("%S") then
      save()
      local advice = "Line %d must be JSON with sku, name and cents. Those before it were imported."
      task:fail(advice:format(number))
    end
    if bytes >= BYTES_IN_A_PART then
      save()
    end
  end
  save()
  return saved
end

return {
  memory = "16MB",
  timeout = "1h",
  max_attempts = 5,

  ---@param task moonq.Task
  run = function(task)
    local file = task.payload.file
    if type(file) ~= "string" or not file:find("^%w[%w._-]*$") then
      return task:fail("Say which file to import.")
    end
    local url = setting("CATALOGUES_URL") .. "/" .. file
    local catalogue <close> = assert(moonq.http.stream { url = url, max_line = "256kB" })
    if catalogue.status == 404 then
      return task:fail("There is no such file.")
    elseif catalogue.status ~= 200 then
      return nil, "the file's server answered " .. catalogue.status
    end
    return { products = import(task, catalogue) }
  end,
}
