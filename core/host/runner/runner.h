/* A runner process: an embedded Lua that runs the tasks which its supervisor sends. */
#ifndef MOONQ_HOST_RUNNER_RUNNER_H
#define MOONQ_HOST_RUNNER_RUNNER_H

/* The one argument that makes the program a runner. */
#define MQ_RUNNER_ARGUMENT "(runner)"

/* Returns the exit code. */
int mq_runner_main(void);

#endif
