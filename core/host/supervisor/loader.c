#include "host/supervisor/host.h"

/* Seconds from loading to the next sweep, which lets the first claims have the processor. */
static const double FIRST_SWEEP = 0.05;

static void refuse(mq_host *host, mq_slice why) {
  mq_log_begin(&host->log, MQ_ALERT, host->handlers ? "reload_failed" : "exiting");
  mq_log_end(&host->log, why);
  if (!host->handlers) mq_host_fail(host, NULL);
}

void mq_loader_advance(mq_host *host) {
  mq_loader *self = &host->loader;
  if (host->is_stopping && self->inspector) {
    self->has_answered = true;
    mq_child_kill(self->inspector);
  }
  if (!self->is_wanted || self->inspector || self->candidate || host->is_stopping) return;
  mq_handlers *handlers = mq_handlers_new();
  *self = (mq_loader){.inspector = mq_child_spawn(host, MQ_FRAME_INSPECT, handlers)};
  mq_handlers_release(handlers);
  if (!self->inspector) refuse(host, mq_slice_of("cannot start a process to load the handlers"));
}

bool mq_loader_heard(mq_child *inspector, const mq_frame *frame) {
  mq_loader *self = &inspector->host->loader;
  if (inspector != self->inspector || self->has_answered) return false;
  if (frame->kind == MQ_FRAME_BROKEN)
    refuse(inspector->host, frame->parts[0]);
  else
    mq_handlers_learn(inspector->handlers, frame);
  if (frame->kind == MQ_FRAME_LOADED) self->candidate = mq_handlers_retain(inspector->handlers);
  self->has_answered = frame->kind != MQ_FRAME_TYPE;
  if (self->has_answered) inspector->state = MQ_RETIRING;
  return true;
}

void mq_loader_exited(mq_child *inspector, mq_slice ending, mq_slice traceback) {
  mq_loader *self = &inspector->host->loader;
  self->inspector = NULL;
  if (self->has_answered) return;
  mq_buffer why = {0};
  mq_buffer_print(&why, "the process that was loading the handlers %.*s%s%.*s", (int)ending.length,
                  ending.data, traceback.data ? "; " : "", (int)traceback.length,
                  traceback.data ? traceback.data : "");
  refuse(inspector->host, mq_buffer_slice(&why));
  mq_buffer_free(&why);
}

/* Running tasks finish on the old code. The others are claimed again, for the new. */
static void adopt(mq_host *host, mq_handlers *handlers) {
  mq_dispatch_give_back(host);
  for (mq_child *child = host->children; child; child = child->next) mq_child_retire(child);
  if (host->handlers) mq_log_say(&host->log, MQ_INFO, "reloaded", "%d handlers", handlers->count);
  mq_handlers_release(host->handlers);
  host->handlers = mq_handlers_retain(handlers);
  mq_claimer_rewind(host);
  host->lease.beat_at = 0;
  host->recorder.sweep_at = mq_now() + FIRST_SWEEP;
}

static void on_declared(mq_host *host, PGresult *const *results, const mq_error *error) {
  (void)results;
  if (error && error->code != MQ_ERROR_SCHEMA && !mq_is_refusal(error)) return;
  if (error)
    refuse(host, mq_slice_of(error->message));
  else
    adopt(host, host->loader.candidate);
  mq_handlers_release(host->loader.candidate);
  host->loader.candidate = NULL;
}

void mq_loader_declare(mq_host *host) {
  mq_parameters parameters = {0};
  mq_buffer *json = mq_add_parameter(&parameters);
  mq_jsonb_begin(json);
  mq_buffer_add(json, host->loader.candidate->declarations.data,
                host->loader.candidate->declarations.length);
  mq_link_call(&host->claimer.link, MQ_REQUEST_declare, &parameters, on_declared);
}
