#!/bin/sh
# Prints migrate.sql with its @PLACES@ filled in: one statement that brings any database up to date.
# An older program leaves a newer version alone, so after a release, a change to a function needs a
# new migration, even an empty one.
set -eu
cd "$(dirname "$0")"
export LC_ALL=C

sql_files() { find "$@" -name '*.sql' | sort; }

# Bodies are checked when they first run, so a function may name a later one. A view may not, and
# nor may the condition of a trigger.
files="$(sql_files functions/base) $(sql_files functions | grep -Ev "^functions/(base|views)/")
  $(sql_files functions/views)"
functions=$(cat $files && awk -f entry_points.awk $files)

# A migration is a file, or a directory of files that run in the order of their names.
migrations() {
  version=0
  for migration in migrations/*; do
    version=$((version + 1))
    printf 'if installed < %d then execute $migration$\n' "$version"
    sql_files "$migration" | xargs cat
    printf '$migration$; end if;\n'
  done
}

latest=$(ls migrations | wc -l)
checksum=$(printf %s "$functions" | sha256sum | cut -d ' ' -f 1)
records=$(migrations | sed -n 's/^insert into moonq._migrations .* values \(.*\);$/\1/p' | paste -sd ,)

sed "s/@LATEST@/$latest/; s/@CHECKSUM@/$checksum/; s/@RECORDS@/$records/" migrate.sql |
  while IFS= read -r line; do
    case $line in
    @MIGRATIONS@) migrations ;;
    @FUNCTIONS@) printf '%s\n' "$functions" ;;
    *) printf '%s\n' "$line" ;;
    esac
  done
