-- released(db, format) gives an empty database the schema of a release, with its functions. Format
-- 1 is version 0.1.0's, and format 2 is 0.2.0's. Each file in formats/ is that version's
-- `moonq migrate --print`, and never changes.
local process = require "spec.support.process"

return function(db, format)
  local schema = assert(package.searchpath("spec.support.formats." .. format, "?.sql.gz"))
  db:psql(process.output { "gzip", "--decompress", "--stdout", schema }, { user = db.owner })
end
