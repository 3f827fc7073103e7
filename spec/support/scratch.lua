-- Temporary directories, removed after the test.
--
--   local dir = scratch { ["handlers/feed.lua"] = "return function() end" }   -- its path
--   scratch.write(dir .. "/a/b.txt", "text")                                  -- makes a/ too
--   scratch.read(dir .. "/a/b.txt")                                           -- or nil
--   scratch.under("/dev/shm")                                                 -- an empty one there
local cleanup = require "spec.support.cleanup"
local uv = require "luv"

local scratch = {}

local function make_parent(path)
  local parent = path:match("^(.+)/")
  if parent and not uv.fs_stat(parent) then
    make_parent(parent)
    assert(uv.fs_mkdir(parent, tonumber("755", 8)))
  end
end

function scratch.write(path, contents)
  make_parent(path)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(contents))
end

function scratch.read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

-- Not `rm -rf`: every process has such a directory, so that would double the suite's processes.
local function remove(path)
  if not uv.fs_unlink(path) and uv.fs_lstat(path) then
    for name in uv.fs_scandir_next, assert(uv.fs_scandir(path)) do
      remove(path .. "/" .. name)
    end
    assert(uv.fs_rmdir(path))
  end
end

function scratch.under(parent)
  local directory = assert(uv.fs_mkdtemp(parent .. "/moonq-XXXXXX"))
  cleanup.defer(function()
    remove(directory)
  end)
  return directory
end

local function create(_, files)
  local directory = scratch.under(uv.os_tmpdir())
  for name, contents in pairs(files or {}) do
    scratch.write(directory .. "/" .. name, contents)
  end
  return directory
end

return setmetatable(scratch, { __call = create })
