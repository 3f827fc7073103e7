/* What Lua's own library lacks for files and terminals. Failures return nil, a message and errno,
 * as io.open does. */
#include "base/libc.h"
#include "binding/module.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LISTING "moonq.Listing"

/* Owns what scandir allocated, so that a Lua error can't leak it. */
typedef struct {
  struct dirent **entries;
  int count;
} listing;

static const char *check_path(lua_State *L, int index) {
  size_t length;
  const char *path = luaL_checklstring(L, index, &length);
  luaL_argcheck(L, strlen(path) == length, index, "a path can't contain NUL");
  return path;
}

static int free_listing(lua_State *L) {
  listing *list = luaL_checkudata(L, 1, LISTING);
  for (int i = 0; i < list->count; i++) free(list->entries[i]);
  free(list->entries);
  *list = (listing){0};
  return 0;
}

static int is_child(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

/* list_directory(path) gives the names in byte order, without "." and "..". */
static int list_directory(lua_State *L) {
  const char *path = check_path(L, 1);
  listing *list = lua_newuserdatauv(L, sizeof *list, 0);
  *list = (listing){0};
  luaL_setmetatable(L, LISTING);
  lua_toclose(L, -1);
  list->count = scandir(path, &list->entries, is_child, by_bytes);
  if (list->count < 0) return luaL_fileresult(L, 0, path);
  lua_createtable(L, list->count, 0);
  for (int i = 0; i < list->count; i++) {
    lua_pushstring(L, list->entries[i]->d_name);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

/* stat(path) follows links: { kind, size, modified, device, inode, owner }. */
static int stat_path(lua_State *L) {
  const char *path = check_path(L, 1);
  struct stat info;
  if (stat(path, &info) != 0) return luaL_fileresult(L, 0, path);
  lua_createtable(L, 0, 6);
  lua_pushstring(L, S_ISREG(info.st_mode) ? "file" : S_ISDIR(info.st_mode) ? "directory" : "other");
  lua_setfield(L, -2, "kind");
  lua_pushnumber(L, (double)info.st_mtim.tv_sec + (double)info.st_mtim.tv_nsec / 1e9);
  lua_setfield(L, -2, "modified");
  set_integer(L, "size", info.st_size);
  set_integer(L, "device", (lua_Integer)info.st_dev);
  set_integer(L, "inode", (lua_Integer)info.st_ino);
  set_integer(L, "owner", info.st_uid);
  return 1;
}

static int real_path(lua_State *L) {
  const char *path = check_path(L, 1);
  char resolved[PATH_MAX];
  if (!realpath(path, resolved)) return luaL_fileresult(L, 0, path);
  lua_pushstring(L, resolved);
  return 1;
}

/* lock_file(file, at_once) takes an exclusive lock, which lasts until the file is closed. */
static int lock_file(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, stream->closef, 1, "the file is closed");
  int fd = fileno(stream->f);
  /* A child that inherited the descriptor would keep the lock. */
  int status = fcntl(fd, F_SETFD, FD_CLOEXEC);
  if (status == 0)
    status = (int)TEMP_FAILURE_RETRY(flock(fd, lua_toboolean(L, 2) ? LOCK_EX | LOCK_NB : LOCK_EX));
  return luaL_fileresult(L, status == 0, NULL);
}

static int is_terminal(lua_State *L) {
  lua_pushboolean(L, isatty((int)luaL_checkinteger(L, 1)));
  return 1;
}

static int user_id(lua_State *L) {
  lua_pushinteger(L, geteuid());
  return 1;
}

/* Nil if the user has no name. */
static int user_name(lua_State *L) {
  char strings[4096];
  struct passwd entry;
  struct passwd *found = NULL;
  getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
  lua_pushstring(L, found ? found->pw_name : NULL);
  return 1;
}

void mq_open_files(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"__close", free_listing}, {"__gc", free_listing}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"list_directory", list_directory}, {"stat", stat_path},
                                       {"real_path", real_path},           {"lock_file", lock_file},
                                       {"is_terminal", is_terminal},       {"user_id", user_id},
                                       {"user_name", user_name},           {NULL, NULL}};
  luaL_newmetatable(L, LISTING);
  luaL_setfuncs(L, methods, 0);
  lua_pop(L, 1);
  luaL_setfuncs(L, functions, 0);
}
