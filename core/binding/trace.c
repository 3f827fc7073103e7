#include "binding/trace.h"
#include "base/clock.h"
#include "binding/module.h"
#include "trace/attempt.h"

#include <stdio.h>

#define TRACER "moonq.tracer"
#define SPAN "moonq.attempt_span"

mq_tracer *mq_to_tracer(lua_State *L, int index) {
  return luaL_testudata(L, index, TRACER);
}

static mq_slice text_at(lua_State *L, int index) {
  mq_slice text = {0};
  text.data = luaL_optlstring(L, index, NULL, &text.length);
  return text;
}

/* Leaves the value on the stack. It ignores a task's metatable. */
static int push_field(lua_State *L, int table, const char *name) {
  luaL_checktype(L, table, LUA_TTABLE);
  lua_pushstring(L, name);
  lua_rawget(L, table);
  return lua_gettop(L);
}

/* tracer(courier, resource, delay, ratio, follows_parent, seed) returns one, or nil and why not. */
static int tracer_new(lua_State *L) {
  mq_tracer *self = lua_newuserdatauv(L, sizeof *self, 2);
  *self = (mq_tracer){.exporter = {.courier = luaL_checkudata(L, 1, MQ_COURIER_CLASS),
                                   .resource = text_at(L, 2),
                                   .delay = luaL_checknumber(L, 3)},
                      .ratio = luaL_checknumber(L, 4),
                      .follows_parent = lua_toboolean(L, 5),
                      .seed = (uint64_t)luaL_checkinteger(L, 6),
                      .span = {.out_of_memory = &self->out_of_memory}};
  for (int kept = 1; kept <= 2; kept++) {
    lua_pushvalue(L, kept);
    lua_setiuservalue(L, -2, kept);
  }
  luaL_setmetatable(L, TRACER);
  int problem = mq_exporter_open(&self->exporter);
  if (!problem) return 1;
  lua_pushnil(L);
  lua_pushstring(L, strerror(problem));
  return 2;
}

/* Outside a host there is no log, so stderr hears of dropped spans. */
static int report_drops(mq_tracer *self) {
  char report[MQ_REPORT_SIZE];
  if (mq_exporter_report(&self->exporter, report)) (void)fprintf(stderr, "moonq: %s\n", report);
  return 0;
}

static int tracer_flush(lua_State *L) {
  mq_tracer *self = luaL_checkudata(L, 1, TRACER);
  mq_exporter_flush(&self->exporter);
  return report_drops(self);
}

static int tracer_close(lua_State *L) {
  mq_tracer *self = luaL_checkudata(L, 1, TRACER);
  mq_exporter_close(&self->exporter);
  mq_buffer_free(&self->span);
  return report_drops(self);
}

/* Pushes a span that keeps the tracer alive. */
static mq_attempt_span *push_span(lua_State *L) {
  mq_attempt_span *span = lua_newuserdatauv(L, sizeof *span, 1);
  *span = (mq_attempt_span){0};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  luaL_setmetatable(L, SPAN);
  return span;
}

/* Begins the span at index 3, and returns it with its traceparent and any tracestate. */
static int begin(lua_State *L, mq_attempt_span *span) {
  span->began_at = mq_now();
  lua_settop(L, 3);
  lua_pushlstring(L, mq_traceparent_text(&span->context).data, sizeof span->context);
  if (span->state.length) lua_pushlstring(L, span->state.data, span->state.length);
  return lua_gettop(L) - 2;
}

/* tracer:begin(task) */
static int tracer_begin(lua_State *L) {
  mq_tracer *self = luaL_checkudata(L, 1, TRACER);
  lua_settop(L, 2);
  mq_attempt_span *span = push_span(L);
  mq_slice id = text_at(L, push_field(L, 2, "id"));
  mq_attempt_span_open(span, self, id, text_at(L, push_field(L, 2, "_meta")));
  return begin(L, span);
}

/* tracer:begin_batch(tasks) */
static int tracer_begin_batch(lua_State *L) {
  mq_tracer *self = luaL_checkudata(L, 1, TRACER);
  lua_settop(L, 2);
  mq_attempt_span *span = push_span(L);
  mq_attempt_span_open_batch(span, self);
  for (int place = 1; lua_geti(L, 2, place) != LUA_TNIL; place++, lua_settop(L, 3)) {
    mq_slice id = text_at(L, push_field(L, 4, "id"));
    mq_attempt_span_add_task(span, id, text_at(L, push_field(L, 4, "_meta")));
  }
  return begin(L, span);
}

static mq_verdict verdict_at(lua_State *L, int index) {
  return (mq_verdict)luaL_checkoption(L, index, NULL, mq_verdict_names);
}

/* span:settle(verdict, message) */
static int span_settle(lua_State *L) {
  mq_attempt_span_settle(luaL_checkudata(L, 1, SPAN), verdict_at(L, 2), text_at(L, 3));
  return 0;
}

/* span:begin_child(id, start) */
static int span_begin_child(lua_State *L) {
  mq_attempt_span_begin_child(luaL_checkudata(L, 1, SPAN), luaL_checkinteger(L, 2), mq_now(),
                              text_at(L, 3));
  return 0;
}

/* span:end_child(id, attributes, error_type, message) */
static int span_end_child(lua_State *L) {
  mq_attempt_span_end_child(luaL_checkudata(L, 1, SPAN), luaL_checkinteger(L, 2), mq_now(),
                            text_at(L, 3), (mq_span_error){text_at(L, 4), text_at(L, 5)});
  return 0;
}

/* span:finish(verdict, message, type, id, queue, attempt) */
static int span_finish(lua_State *L) {
  mq_attempt_span *span = luaL_checkudata(L, 1, SPAN);
  mq_span_subject subject = {text_at(L, 4), text_at(L, 5), text_at(L, 6),
                             (int)luaL_optinteger(L, 7, 0)};
  mq_attempt_span_end(span, &subject, mq_now(), verdict_at(L, 2), text_at(L, 3));
  return report_drops(span->tracer);
}

static int span_close(lua_State *L) {
  mq_attempt_span_close(luaL_checkudata(L, 1, SPAN));
  return 0;
}

void mq_open_trace(lua_State *L) {
  static const luaL_Reg tracer[] = {{"begin", tracer_begin},
                                    {"begin_batch", tracer_begin_batch},
                                    {"flush", tracer_flush},
                                    {"__gc", tracer_close},
                                    {NULL, NULL}};
  static const luaL_Reg span[] = {{"settle", span_settle},
                                  {"begin_child", span_begin_child},
                                  {"end_child", span_end_child},
                                  {"finish", span_finish},
                                  {"__close", span_close},
                                  {"__gc", span_close},
                                  {NULL, NULL}};
  mq_new_class(L, TRACER, tracer);
  mq_new_class(L, SPAN, span);
  lua_pushcfunction(L, tracer_new);
  lua_setfield(L, -2, "tracer");
}
