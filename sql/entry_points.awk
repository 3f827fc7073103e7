# Prints the function moonq._entry_points(), which functions/api/access.sql reads. It lists each
# routine that has a line such as "-- Entry point: worker" above it, with the jobs that may call it.
# "trigger" is nobody's job.

/^-- Entry point:/ {
  count = split(substr($0, 16), jobs)
  getline
  split($5, name, /[.(]/)
  for (i = 1; i <= count; i++)
    rows = rows sprintf("%s\n  ('%s', '%s')", rows ? "," : "", jobs[i], name[2])
}

END {
  print "create or replace function moonq._entry_points() returns table (job text, routine text)"
  print "language sql immutable as $$ values" rows "\n$$;"
}
