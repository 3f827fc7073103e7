/* The moonq program: the command line, or one of a supervisor's runners. */
#include "host/interpreter.h"
#include "host/modules.h"
#include "host/runner/runner.h"

#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

/* Otherwise a connection could become stdout, and receive whatever is printed. */
static void fill_standard_descriptors(void) {
  int descriptor = 0;
  do descriptor = open("/dev/null", O_RDWR);
  while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  if (descriptor >= 0) close(descriptor);
}

int main(int count, char **arguments) {
  static const luaL_Reg preloads[] = {{"moonq.internal.host", mq_open_host},
                                      {"moonq.internal.system", mq_open_system},
                                      {"moonq.internal.httpd", mq_open_httpd},
                                      {NULL, NULL}};
  fill_standard_descriptors();
  mallopt(M_ARENA_MAX, 1);
  if (count == 2 && !strcmp(arguments[1], MQ_RUNNER_ARGUMENT)) return mq_runner_main();
  lua_State *L = luaL_newstate();
  if (count < 1 || !L) return 1;
  int code = mq_interpret(L, &(mq_program){"moonq.internal.cli", preloads, arguments + 1});
  lua_close(L);
  return code;
}
