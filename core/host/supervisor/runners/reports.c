#include "host/supervisor/runners/reports.h"
#include "host/supervisor/runners/steps.h"
#include "host/supervisor/runners/tracing.h"

#include <stdlib.h>

enum { LONGEST_STREAK = 2000, STREAK_SAMPLES = 16 };

/* Words the failure of a task that the supervisor stopped. */
static void end_stopped(mq_pool *pool, mq_task *task, mq_verdict verdict) {
  mq_buffer *text = &task->outcome.text;
  text->length = 0;
  if (verdict == MQ_TIMEOUT)
    mq_buffer_print(text, "timed out after %g s", task->type->timeout);
  else if (verdict == MQ_MEMORY)
    mq_buffer_print(text, "went over its memory limit of %g MB", task->type->memory / (1 << 20));
  else if (verdict == MQ_LOST)
    mq_buffer_print(text, "stopped because worker %s could not renew its lease",
                    pool->settings->name);
  mq_pool_end(pool, task, verdict);
}

static void measure(mq_pool *pool, mq_type *type, double took) {
  mq_type_measure(type, took);
  if (!mq_type_is_quick(type)) return;
  pool->quick_streak += pool->quick_streak < LONGEST_STREAK;
  pool->quick_duration +=
      (type->duration - pool->quick_duration) / fmin(pool->quick_streak, STREAK_SAMPLES);
}

static void copy_outcome(mq_outcome *outcome, const mq_frame *frame) {
  if (!isnan(frame->numbers[0])) outcome->delay = frame->numbers[0];
  mq_buffer_set(&outcome->text, frame->parts[0]);
  mq_buffer_set(&outcome->traceback, frame->parts[1]);
  mq_buffer_set(&outcome->user_message, frame->parts[2]);
}

/* An outcome that a handler reached by itself stands, even if it was about to be stopped. */
static bool read_outcome(mq_pool *pool, mq_runner *runner, mq_task *task, const mq_frame *frame) {
  if (frame->integer < 0 || frame->integer > MQ_RELEASE) return false;
  mq_verdict verdict = (mq_verdict)frame->integer;
  mq_runner_unassign(runner, task);
  copy_outcome(&task->outcome, frame);
  task->took = frame->numbers[1];
  measure(pool, task->type, task->took);
  if (verdict == MQ_MEMORY || (verdict == MQ_ERROR && task->stopped != MQ_NO_VERDICT))
    end_stopped(pool, task, verdict == MQ_MEMORY ? verdict : task->stopped);
  else
    mq_pool_end(pool, task, verdict);
  return true;
}

static bool read_settled(mq_pool *pool, mq_task *batch, const mq_frame *frame) {
  if (frame->integer < 0 || frame->integer > MQ_RELEASE) return false;
  mq_task *task = mq_batch_find(batch, frame->numbers[1], true);
  if (!task) return false;
  mq_tracing_read(batch, frame);
  copy_outcome(&task->outcome, frame);
  mq_pool_end(pool, task, (mq_verdict)frame->integer);
  return true;
}

/* The one task of a batch that a frame is about, or else the task or stand-in itself. */
static mq_task *subject_of(mq_task *task, const mq_frame *frame) {
  if (!task->batch) return task;
  mq_task *one = mq_batch_find(task, task->batch->sent == 1 ? 1 : (double)frame->integer, false);
  return one ? one : task;
}

static void read_log(mq_pool *pool, mq_task *task, mq_slice line) {
  if (task->batch) {
    mq_log_begin(pool->log, MQ_INFO, "log");
    mq_log_text(pool->log, "type", task->row.type);
    mq_log_integer(pool->log, "tasks", (uint64_t)task->batch->sent);
    mq_log_trace(pool->log, task);
  } else {
    mq_outcome_log(&task->outcome, line);
    mq_log_task(pool->log, MQ_INFO, "log", task);
  }
  mq_log_end(pool->log, line);
}

static bool read_about_task(mq_pool *pool, mq_runner *runner, const mq_frame *frame) {
  mq_task *task = mq_runner_find(runner, frame->ticket);
  if (!task) return false;
  if (frame->kind == MQ_FRAME_OUTCOME) return read_outcome(pool, runner, task, frame);
  if (frame->kind == MQ_FRAME_SETTLE) return read_settled(pool, task, frame);
  if (frame->kind == MQ_FRAME_STEP) return mq_steps_read(pool, task, frame);
  if (frame->kind == MQ_FRAME_BACKOFF) {
    task->outcome.delay = frame->numbers[0];
  } else if (frame->kind == MQ_FRAME_EXCUSE) {
    task->excused = frame->numbers[0];
  } else if (frame->kind >= MQ_FRAME_BEGAN && frame->kind <= MQ_FRAME_SPAN_END) {
    mq_tracing_read(task, frame);
  } else if (frame->kind == MQ_FRAME_PROGRESS) {
    mq_outcome_progress(&subject_of(task, frame)->outcome, frame->numbers[0], frame->parts[0]);
    pool->has_progress = true;
  } else if (frame->kind == MQ_FRAME_EMIT) {
    mq_task *subject = subject_of(task, frame);
    if (subject->batch || !frame->parts[0].length) return false;
    mq_output_add(&subject->output, frame->parts[0]);
    pool->has_output = true;
  } else if (frame->kind == MQ_FRAME_FLUSH) {
    task->output.is_awaited = pool->has_flushes = pool->awaits_output = true;
  } else {
    read_log(pool, subject_of(task, frame), frame->parts[0]);
  }
  return true;
}

static bool is_inspecting(const mq_runner *runner) {
  return runner->is_inspector && !runner->handlers->is_loaded && !runner->handlers->problem.data;
}

/* Returns false for a frame that this runner should not have sent. */
static bool read_frame(mq_pool *pool, mq_runner *runner, const mq_frame *frame) {
  if (frame->kind < MQ_FRAME_OUTCOME) return false;
  if (frame->kind <= MQ_FRAME_BACKOFF) return read_about_task(pool, runner, frame);
  if (frame->kind == MQ_FRAME_FREED) {
    pool->has_freed = true;
  } else if (frame->kind == MQ_FRAME_REFUSED) {
    mq_log_once(pool->log, "no_connection",
                "%.*s; tasks wait for one. If the server is full, set --connections lower",
                (int)frame->parts[0].length, frame->parts[0].data);
  } else if (frame->kind == MQ_FRAME_READY) {
    mq_runner_set_state(runner, MQ_SERVING);
  } else if (frame->kind == MQ_FRAME_GROWN) {
    mq_log_say(pool->log, MQ_INFO, "runner", "%d is replaced, as it has grown",
               runner->process->handle.pid);
    mq_pool_retire(pool, runner);
  } else {
    if (!is_inspecting(runner)) return false;
    mq_handlers_learn(runner->handlers, frame);
    if (!is_inspecting(runner)) mq_runner_set_state(runner, MQ_RETIRING);
  }
  return true;
}

void mq_reports_read(mq_pool *pool, mq_runner *runner) {
  mq_buffer *inbox = &runner->process->inbox;
  bool is_sound = mq_control_read(runner->process->control, inbox);
  mq_slice rest = mq_buffer_slice(inbox);
  mq_frame frame;
  for (mq_frame_status status;
       is_sound && (status = mq_frame_read(&rest, &frame)) != MQ_FRAME_PARTIAL;)
    is_sound = status == MQ_FRAME_WHOLE && read_frame(pool, runner, &frame);
  mq_buffer_drop(inbox, inbox->length - (is_sound ? rest.length : 0));
  runner->process->has_news = false;
  if (!is_sound) mq_runner_kill(runner);
}

/* Ends a task that was running when its runner exited. */
static void end_interrupted(mq_pool *pool, mq_runner *runner, mq_task *task, mq_slice traceback) {
  const mq_process *process = runner->process;
  mq_runner_unassign(runner, task);
  if (!runner->shared_type || task->ticket == process->control->running)
    mq_buffer_set(&task->outcome.traceback, traceback);
  mq_type_measure(task->type, mq_now() - runner->assigned_at);
  if (task->stopped != MQ_NO_VERDICT) {
    end_stopped(pool, task, task->stopped);
    return;
  }
  mq_buffer_add_text(&task->outcome.text,
                     runner->shared_type ? "the runner that it shared " : "the runner ");
  mq_buffer_add(&task->outcome.text, process->ending.data, process->ending.length);
  mq_pool_end(pool, task, runner->shared_type ? MQ_COLLATERAL : MQ_CRASH);
}

static void read_exit(mq_pool *pool, mq_runner *runner) {
  const mq_buffer *ending = &runner->process->ending;
  const char *stack = runner->process->control->traceback;
  mq_slice traceback = {stack[0] ? stack : NULL, strnlen(stack, MQ_TRACEBACK_SIZE)};
  mq_pool_revoke(pool, runner);
  while (runner->tasks.first) end_interrupted(pool, runner, runner->tasks.first, traceback);
  if (is_inspecting(runner)) {
    mq_buffer_print(&runner->handlers->problem,
                    "the process that was loading the handlers %.*s%s%.*s", (int)ending->length,
                    ending->data, traceback.data ? "; " : "", (int)traceback.length, stack);
  } else if (runner->state == MQ_STARTING) {
    mq_log_say(pool->log, MQ_ALERT, "runner", "a new one %.*s", (int)ending->length, ending->data);
    mq_pool_pause(pool);
  }
}

void mq_reports_advance(mq_pool *pool) {
  for (mq_runner **place = &pool->runners, *runner; (runner = *place);) {
    if (runner->process->has_news) mq_reports_read(pool, runner);
    if (!runner->process->ending.data) {
      place = &runner->next;
      continue;
    }
    read_exit(pool, runner);
    *place = runner->next;
    mq_process_close(runner->process);
    mq_handlers_release(runner->handlers);
    free(runner);
  }
}
