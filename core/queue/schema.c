/* The text of the schema, which the build assembles from sql/. */
#include "queue/request.h"

__asm__(".pushsection .rodata\n"
        ".global mq_schema_sql\n"
        ".hidden mq_schema_sql\n"
        "mq_schema_sql:\n"
        ".incbin \"" MQ_SCHEMA_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
