#!/bin/sh
# layers.sh [OBJECT...] fails on a cycle among those objects or among the modules in ./lua, and on
# what layers.txt forbids: an #include in ./core, or a call or a write in ./sql/functions.
set -u
export LC_ALL=C

# Each of the next two prints pairs: a dependent, then what it depends on.
object_pairs() {
  nm --print-file-name --portability --extern-only "$@" | awk '
    { sub(/:$/, "", $1) }
    $3 == "U" { used[$1, $2]; next }
    { definer[$2] = $1 }
    END {
      for (use in used) if (split(use, u, SUBSEP) && u[2] in definer) print u[1], definer[u[2]]
    }'
}

# A name that is completed at run time, as in require("a.b." .. x), counts as every module in a.b.
module_pairs() {
  find lua -name '*.lua' -exec awk '
    function module(path) {
      gsub(/^lua\/|(\/init)?\.lua$/, "", path); gsub("/", ".", path)
      return path
    }
    BEGIN { for (i = 1; i < ARGC; i++) modules[module(ARGV[i])] }
    !/^ *--/ {
      for (rest = $0; match(rest, /require[ (,]*"[^"]+/); ) {
        name = substr(rest, RSTART, RLENGTH); rest = substr(rest, RSTART + RLENGTH)
        sub(/.*"/, "", name)
        for (other in modules) {
          parent = other; sub(/[^.]*$/, "", parent)
          if (name == other || name == parent) print module(FILENAME), other
        }
      }
    }' {} +
}

# has_no_cycle KIND reads pairs. tsort reports one tangle many times, so only the first is shown.
has_no_cycle() {
  cycles=$(tsort 2>&1 >/dev/null) && return
  echo "A cycle among $1:"
  echo "$cycles" | sed '1d; /contains a loop/,$d; s/^tsort: /  /'
  return 1
}

# What the next two share: it reads layers.txt, and finds the `own` layer of each later file.
layers='
  function layer(path,  start, best) {
    for (start in line) if (index(path, start) == 1 && length(start) > length(best)) best = start
    return line[best]
  }
  function may_use(other) { return other == own || height[other] < height[own] }
  function refuse(why) { print FILENAME ":" FNR ": " why; failed = 1 }
  NR == FNR {
    if (/^[a-z\/]+$/) directory = $1
    if ($1 == "owner") owner[$2] = directory $3
    if (/^[0-9]/) for (i = 2; i <= NF; i++) { line[directory $i] = FNR; height[FNR] = $1 + 0 }
    next
  }
  FNR == 1 && !(own = layer(FILENAME)) { refuse("is in no layer of layers.txt") }
  END { exit failed }'
table=$(dirname "$0")/layers.txt

includes_only_downwards() {
  find core -name '*.[ch]' -exec awk "$layers"'
    own && /^ *# *include *"/ {
      split($0, quoted, "\""); other = layer("core/" quoted[2])
      if (!other || quoted[2] ~ /\.\./) refuse("name " quoted[2] " by its path under core/")
      else if (!may_use(other)) refuse("includes " quoted[2] ", which is not in a lower layer")
    }' "$table" {} +
}

# Prints each routine and view, then the file that defines it.
sql_definitions() {
  grep -rEo '^create (or replace )?(function|procedure|view) moonq\.\w+' sql/functions |
    sed -E 's/^([^:]*):.*moonq\.(.*)/\2 \1/'
}

# The SQL names everything as moonq.x. A write is told by the words before the table, which may be
# on the line above.
sql_uses_only_downwards() {
  find sql/functions -name '*.sql' -exec awk -v definitions="$(sql_definitions | xargs)" "$layers"'
    BEGIN {
      for (i = split(definitions, words); i > 0; i -= 2) definer[words[i - 1]] = words[i]
      writes = "(^|[^a-z_])((insert|merge) +into|update|delete +from|truncate( +table)?)( +only)? +$"
    }
    own {
      sub(/--.*/, "")
      for (rest = $0; match(rest, /moonq\.[a-z0-9_]+/); ) {
        name = substr(rest, RSTART + 6, RLENGTH - 6)
        before = above " " substr(rest, 1, RSTART - 1)
        rest = substr(rest, RSTART + RLENGTH)
        if (name in definer && !may_use(layer(definer[name])))
          refuse("uses " name " of " definer[name] ", which is not in a lower layer")
        if (name in owner && before ~ writes && index(FILENAME, owner[name]) != 1)
          refuse("writes to " name ", which only " owner[name] " may do")
      }
      above = $0
    }' "$table" {} +
}

failed=0
if [ $# -gt 0 ]; then
  ls "$@" >/dev/null || failed=1
  object_pairs "$@" | has_no_cycle "C objects" || failed=1
fi
module_pairs | has_no_cycle "Lua modules" || failed=1
includes_only_downwards || failed=1
sql_uses_only_downwards || failed=1
exit $failed
