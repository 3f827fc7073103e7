--- What all forms share: reading their fields, and sending the browser back where it was.
local url = require "moonq.internal.web.url"
local view = require "moonq.internal.web.view"

local forms = {}

--- The fields of the address and of the body together.
---@param request moonq.Request
---@return table<string, string> form
---@return table<string, string[]> lists
---@return table<string, boolean> blank
function forms.read(request)
  return url.parse(request.query_text .. "&" .. request.body)
end

---@param back? string a page of the dashboard; anything else stands for the overview
---@return string path
---@return table<string, string> query
function forms.way_back(back)
  local path, query = (back or ""):match("^(/[%w/-]*)%??(.*)$")
  if not path or path:find("^//") then
    return "/", {}
  end
  return path, (url.parse(query))
end

---@param request moonq.Request
---@param back? string
---@param note { did: string, n: integer, name?: string }
---@return moonq.Answer
function forms.go_back(request, back, note)
  local path, query = forms.way_back(back)
  local answer = view.redirect(request, path, query, note)
  request.site.figures:doubt()
  answer.body = note.n .. "\n"
  return answer
end

return forms
