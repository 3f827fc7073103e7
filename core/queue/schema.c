#include "queue/schema.h"

#include <string.h>

/* The build assembles this file from sql/. */
__asm__(".pushsection .rodata\n"
        ".global mq_schema_sql\n"
        ".hidden mq_schema_sql\n"
        "mq_schema_sql:\n"
        ".incbin \"" MQ_SCHEMA_FILE "\"\n"
        ".byte 0\n"
        ".popsection");

void mq_schema_explain(mq_error *error) {
  if (error->code != MQ_ERROR_SQL) return;
  mq_error cause = *error;
  if (!strcmp(cause.sqlstate, "MQ001")) {
    error->code = MQ_ERROR_FENCED;
  } else if (strstr("3F000 42P01 42883", cause.sqlstate) && strstr(cause.message, "moonq")) {
    mq_error_set(error, MQ_ERROR_SCHEMA,
                 "the database's moonq schema is missing or too old: run `moonq migrate` (%s)",
                 cause.message);
  } else if (!strcmp(cause.sqlstate, "42501")) {
    mq_error_set(error, MQ_ERROR_SQL,
                 "%s: the schema's owner gives a role its job with moonq.grant(role, job): "
                 "'producer' to enqueue, 'reader' to look, 'worker' to run tasks, 'admin' for all",
                 cause.message);
  }
  memcpy(error->sqlstate, cause.sqlstate, sizeof cause.sqlstate);
}

mq_error_kind mq_error_kind_of(const char *sqlstate) {
  static const char *const transient[] = {"08", "25", "40", "53", "55P03", "57", "58"};
  for (size_t i = 0; i < sizeof transient / sizeof *transient; i++)
    if (!strncmp(sqlstate, transient[i], strlen(transient[i]))) return MQ_TRANSIENT;
  return !strncmp(sqlstate, "42", 2) ? MQ_BROKEN : MQ_REFUSAL;
}
