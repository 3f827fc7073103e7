/* The moonq program: the command line, or one of a supervisor's runners. */
#include "base/libc.h"
#include "host/interpreter.h"
#include "host/modules.h"
#include "host/runner/runner.h"

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

/* Otherwise a connection could become stdout, and receive whatever is printed. */
static void fill_standard_descriptors(void) {
  int descriptor = 0;
  do descriptor = open("/dev/null", O_RDWR);
  while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  if (descriptor >= 0) close(descriptor);
}

/* The command comes first, or after --database and its value. */
static bool is_host(char **words) {
  if (words[0] && words[1] && !strcmp(words[0], "--database"))
    words += 2;
  else if (words[0] && !strncmp(words[0], "--database=", strlen("--database=")))
    words++;
  return words[0] && !strcmp(words[0], "work");
}

/* A host that is starting has claimed nothing, and has yet to read its handlers. */
static void answer_for_host(int signal_number) {
  if (signal_number != SIGHUP) _exit(0);
}

static void end_as_if_killed(int signal_number) {
  _exit(128 + signal_number);
}

/* Until the command handles these signals itself, SIGHUP would end a host. And as PID 1, any
 * command would miss them, since the kernel drops a signal that PID 1 has no handler for. */
static void obey_signals(char **words) {
  static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
  if (!is_host(words) && getpid() != 1) return;
  struct sigaction action = {.sa_handler = is_host(words) ? answer_for_host : end_as_if_killed,
                             .sa_flags = SA_RESTART};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    sigaction(numbers[i], &action, NULL);
}

int main(int count, char **arguments) {
  static const luaL_Reg preloads[] = {{"moonq.internal.host", mq_open_host},
                                      {"moonq.internal.system", mq_open_system},
                                      {"moonq.internal.httpd", mq_open_httpd},
                                      {NULL, NULL}};
  if (count < 1) return 1;
  obey_signals(arguments + 1);
  fill_standard_descriptors();
  mallopt(M_ARENA_MAX, 1);
  if (count == 2 && !strcmp(arguments[1], MQ_RUNNER_ARGUMENT)) return mq_runner_main();
  lua_State *L = luaL_newstate();
  if (!L) return 1;
  int code = mq_interpret(L, &(mq_program){"moonq.internal.cli", preloads, arguments + 1});
  lua_close(L);
  return code;
}
