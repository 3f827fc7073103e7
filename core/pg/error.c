#include "pg/error.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static size_t fold_spaces(char *text) {
  size_t length = 0;
  for (const char *at = text; *at; at++) {
    if (!isspace((unsigned char)*at))
      text[length++] = *at;
    else if (at[1] && !isspace((unsigned char)at[1]))
      text[length++] = ' ';
  }
  return length;
}

void mq_error_set(mq_error *error, mq_error_code code, const char *format, ...) {
  char text[2 * sizeof error->message];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  *error = (mq_error){.code = code};
  mq_text_clean(error->message, sizeof error->message - 1, text, fold_spaces(text));
}

void mq_error_from_result(mq_error *error, const PGresult *result) {
  const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  if (!sqlstate) {
    mq_error_set(error, MQ_ERROR_CONNECTION, "lost the connection to the database: %s",
                 PQresultErrorMessage(result));
    return;
  }
  const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
  const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
  /* The SQLSTATE doesn't tell: class 08 may be about a connection of dblink's or postgres_fdw's. */
  bool ends_session = !severity || strcmp(severity, "ERROR") != 0;
  mq_error_set(error, ends_session ? MQ_ERROR_CONNECTION : MQ_ERROR_SQL, "%s",
               PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
  if (detail) mq_text_clean(error->detail, sizeof error->detail - 1, detail, strlen(detail));
  (void)snprintf(error->sqlstate, sizeof error->sqlstate, "%s", sqlstate);
}

/* 22023 is how the schema itself refuses an argument, such as a handler's option. */
void mq_error_hide_values(mq_error *error) {
  static const char blank[] = "\"...\"";
  if (strncmp(error->sqlstate, "22", 2) != 0 || !strcmp(error->sqlstate, "22023")) return;
  char *quote = strchr(error->message, '"');
  if (quote && quote + sizeof blank <= error->message + sizeof error->message)
    memcpy(quote, blank, sizeof blank);
}

bool mq_error_is_read_only(const mq_error *error) {
  return error->code && !strcmp(error->sqlstate, "25006");
}

bool mq_error_is_timeout(const mq_error *error) {
  if (error->code == MQ_ERROR_TIMEOUT) return true;
  return error->code && (!strcmp(error->sqlstate, "57014") || !strcmp(error->sqlstate, "25P04"));
}

bool mq_error_is_idle_timeout(const mq_error *error) {
  return error->code && !strcmp(error->sqlstate, "57P05");
}
