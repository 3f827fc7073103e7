--- Reads OpenTelemetry's environment variables. As its specification asks, a value that makes no
--- sense is ignored with a warning. No warning quotes a header or a URL, which may hold a secret.
local attributes = require "moonq.internal.tracing.attributes"
local check = require "moonq.internal.http.check"
local core = require "moonq.core"

local environment = {}

local LONGEST_MILLISECONDS = (1 << 31) - 1

--- The ratio of each sampler, or "argument" if that comes from OTEL_TRACES_SAMPLER_ARG.
local RATIOS = { always_on = 1, always_off = 0, traceidratio = "argument" }

--- Where and how spans are posted.
---@class moonq.Collector
---@field url string
---@field header_lines string[]
---@field timeout_ms integer 0 for none
---@field ca_file? string
---@field certificate_file? string
---@field key_file? string

---@class moonq.TracingSettings
---@field collector moonq.Collector
---@field resource string JSON
---@field delay number
---@field ratio number
---@field follows_parent boolean

---@alias moonq.Warn fun(format: string, ...: any)

---@param text string
---@return string
local function trim(text)
  return text:match("%S.*") and text:match("%S.*"):match("^.*%S") or ""
end

--- An empty variable counts as unset.
---@param name string
---@return string?
local function variable(name)
  local value = trim(os.getenv(name) or "")
  return value ~= "" and value or nil
end

--- The name of an exporter's variable: the one for traces if it is set, or else the general one.
---@param suffix string
---@return string
local function exporter(suffix)
  local for_traces = "OTEL_EXPORTER_OTLP_TRACES_" .. suffix
  return variable(for_traces) and for_traces or "OTEL_EXPORTER_OTLP_" .. suffix
end

---@param name string
---@param default integer
---@param warn moonq.Warn
---@return integer
local function milliseconds(name, default, warn)
  local text = variable(name)
  if text and text:find("^%d+$") then
    return math.floor(math.min(tonumber(text) or default, LONGEST_MILLISECONDS))
  elseif text then
    warn("%s is ignored: it must be a whole number of milliseconds", name)
  end
  return default
end

---@param text string
---@return string
local function percent_decode(text)
  return (text:gsub("%%(%x%x)", function(hex)
    return string.char(tonumber(hex, 16))
  end))
end

--- Reads "a=1,b=2". One bad entry discards them all.
---@param name string
---@param warn moonq.Warn
---@return table<string, string>
local function pairs_in(name, warn)
  local found = {}
  for entry in (variable(name) or ""):gmatch("[^,]+") do
    local key, value = entry:match("^([^=]*)=(.*)$")
    if key and key:find("%S") then
      found[percent_decode(trim(key))] = percent_decode(trim(value))
    elseif entry:find("%S") then
      warn("%s is ignored: it must be like a=1,b=2, with %%2C for a comma in a value", name)
      return {}
    end
  end
  return found
end

---@param warn moonq.Warn
---@return string[]
local function header_lines(warn)
  local name, lines = exporter("HEADERS"), { "content-type: application/json", "expect:" }
  local headers = { ["user-agent"] = "moonq/" .. core.version }
  for key, value in pairs(pairs_in(name, warn)) do
    if key:find("^[%w!#$%%&'*+.^_`|~-]+$") and not value:find("%c") then
      headers[key:lower()] = value
    else
      warn("a header in %s is ignored: its name or its value has a forbidden character", name)
    end
  end
  headers["content-type"], headers["content-length"] = nil, nil
  for key, value in pairs(headers) do
    lines[#lines + 1] = key .. ": " .. value
  end
  return lines
end

---@param warn moonq.Warn
---@return string
local function resource(warn)
  local all = {
    ["service.name"] = "unknown_service:moonq",
    ["service.instance.id"] = core.process_name(),
    ["telemetry.sdk.name"] = "moonq",
    ["telemetry.sdk.language"] = "lua",
    ["telemetry.sdk.version"] = core.version,
  }
  for key, value in pairs(pairs_in("OTEL_RESOURCE_ATTRIBUTES", warn)) do
    all[key] = value
  end
  all["service.name"] = variable("OTEL_SERVICE_NAME") or all["service.name"]
  return '{"attributes":[' .. attributes.encode(all) .. "]}"
end

---@param warn moonq.Warn
---@return number
local function sampler_argument(warn)
  local ratio = tonumber(variable("OTEL_TRACES_SAMPLER_ARG") or "1")
  if ratio and ratio >= 0 and ratio <= 1 then
    return ratio
  end
  warn("OTEL_TRACES_SAMPLER_ARG is ignored: it must be a number from 0 to 1")
  return 1
end

---@param warn moonq.Warn
---@return number ratio
---@return boolean follows_parent
local function sampler(warn)
  local name = (variable("OTEL_TRACES_SAMPLER") or "parentbased_always_on"):lower()
  local for_roots = name:match("^parentbased_(.*)")
  local ratio = RATIOS[for_roots or name]
  if not ratio then
    local known = "always_on, always_off or traceidratio, perhaps after parentbased_"
    warn("OTEL_TRACES_SAMPLER is ignored: it must be %s", known)
    return 1, true
  end
  return tonumber(ratio) or sampler_argument(warn), for_roots ~= nil
end

---@param warn moonq.Warn
---@return boolean
local function is_switched_off(warn)
  local disabled = (variable("OTEL_SDK_DISABLED") or "false"):lower()
  local exporters = (variable("OTEL_TRACES_EXPORTER") or "otlp"):lower()
  if disabled == "true" or exporters == "none" then
    return true
  elseif disabled ~= "false" then
    warn("OTEL_SDK_DISABLED is ignored: it must be true or false")
  end
  if not exporters:find("%f[%w]otlp%f[^%w/]") then
    warn("tracing is off: moonq has only the exporter otlp, which OTEL_TRACES_EXPORTER leaves out")
    return true
  end
  return false
end

--- An endpoint for `http/protobuf` serves JSON too, but one for gRPC does not.
---@param warn moonq.Warn
---@return string? url nil if tracing is off
local function endpoint(warn)
  local name, protocol = exporter("ENDPOINT"), exporter("PROTOCOL")
  local url = variable(name)
  if not url or is_switched_off(warn) then
    return nil
  elseif not check.origin(url) then
    warn("tracing is off: %s must be http:// or https:// and a host", name)
    return nil
  elseif (variable(protocol) or ""):lower() == "grpc" then
    local remedy = "set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/json, and an endpoint for HTTP"
    warn("tracing is off: %s is grpc, which moonq does not speak; %s", protocol, remedy)
    return nil
  elseif name:find("TRACES") then
    return url
  end
  local base, query = url:match("^([^?#]*)(.*)$")
  return base:gsub("/$", "") .. "/v1/traces" .. query
end

---@param warn moonq.Warn
---@return moonq.TracingSettings? settings nil if tracing is off
function environment.read(warn)
  local url = endpoint(warn)
  if not url then
    return nil
  end
  local ratio, follows_parent = sampler(warn)
  return {
    collector = {
      url = url,
      header_lines = header_lines(warn),
      timeout_ms = milliseconds(exporter("TIMEOUT"), 10000, warn),
      ca_file = variable(exporter("CERTIFICATE")),
      certificate_file = variable(exporter("CLIENT_CERTIFICATE")),
      key_file = variable(exporter("CLIENT_KEY")),
    },
    resource = resource(warn),
    delay = milliseconds("OTEL_BSP_SCHEDULE_DELAY", 1000, warn) / 1000,
    ratio = ratio,
    follows_parent = follows_parent,
  }
end

return environment
