#include "host/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its value is the descriptors of the Lua sources and of the one C module, then the directory. */
#define VARIABLE "MOONQ_SNAPSHOT"
#define C_MODULE "moonq.internal.curl"

/* Above the descriptors that a runner is given, which would replace these. */
enum { FIRST_DESCRIPTOR = 16 };

/* In the snapshot, each file's bytes follow one of these. */
typedef struct {
  char path[120]; /* such as "/internal/db/pool.lua" */
  off_t size;
} entry;

static void push_package_field(lua_State *L, const char *name) {
  lua_getglobal(L, "package");
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

/* Pushes the file that `require` would load, or nil. */
static const char *push_file_of(lua_State *L, const char *module, const char *search_path) {
  push_package_field(L, "searchpath");
  lua_pushstring(L, module);
  push_package_field(L, search_path);
  lua_call(L, 2, 1);
  return lua_tostring(L, -1);
}

static int make_inheritable(int descriptor) {
  if (descriptor < 0) return -1;
  int copy = fcntl(descriptor, F_DUPFD, FIRST_DESCRIPTOR);
  close(descriptor);
  return copy;
}

/* `name` is the end of `path`, from the root of the modules on. */
static bool add_file(int sources, const char *path, const char *name, off_t size) {
  entry header = {.size = size};
  (void)snprintf(header.path, sizeof header.path, "%s", name);
  int source = open(path, O_RDONLY | O_CLOEXEC);
  if (source < 0) return false;
  bool is_copied = write(sources, &header, sizeof header) == sizeof header &&
                   sendfile(sources, source, NULL, (size_t)size) == size;
  close(source);
  return is_copied;
}

static bool add_tree(int sources, const char *directory, size_t root_length) {
  DIR *children = opendir(directory);
  if (!children) return false;
  bool is_copied = true;
  for (const struct dirent *child; is_copied && (child = readdir(children));) {
    char path[PATH_MAX];
    struct stat info;
    const char *suffix = strrchr(child->d_name, '.');
    int length = snprintf(path, sizeof path, "%s/%s", directory, child->d_name);
    if (child->d_name[0] == '.' || length >= PATH_MAX || stat(path, &info) != 0) continue;
    if (S_ISDIR(info.st_mode))
      is_copied = add_tree(sources, path, root_length);
    else if (S_ISREG(info.st_mode) && suffix && !strcmp(suffix, ".lua"))
      is_copied = add_file(sources, path, path + root_length, info.st_size);
  }
  closedir(children);
  return is_copied;
}

/* The C module is only held open: installers replace a library, and never write into it. */
void mq_snapshot_take(lua_State *L) {
  int top = lua_gettop(L);
  char root[PATH_MAX] = "";
  const char *init = push_file_of(L, "moonq", "path");
  const char *library = push_file_of(L, C_MODULE, "cpath");
  (void)snprintf(root, sizeof root, "%s", init ? init : "moonq/");
  int sources = make_inheritable(memfd_create("moonq-modules", 0));
  int held = library ? make_inheritable(open(library, O_RDONLY)) : -1;
  const char *directory = dirname(root);
  if (sources < 0 || !add_tree(sources, directory, strlen(directory)) ||
      setenv(VARIABLE, lua_pushfstring(L, "%d %d %s", sources, held, root), 1) != 0)
    luaL_error(L, "cannot copy the modules in %s: %s", root, strerror(errno));
  lua_settop(L, top);
}

/* Its upvalues are the sources' descriptor, the place of the file's entry, and the directory. */
static int load_source(lua_State *L) {
  int sources = (int)lua_tointeger(L, lua_upvalueindex(1));
  off_t place = lua_tointeger(L, lua_upvalueindex(2));
  entry header = {0};
  bool is_read = pread(sources, &header, sizeof header, place) == sizeof header;
  size_t size = (size_t)header.size;
  char *text = lua_newuserdatauv(L, size, 0);
  const char *name = lua_pushfstring(L, "@%s%s", lua_tostring(L, lua_upvalueindex(3)), header.path);
  if (!is_read || pread(sources, text, size, place + (off_t)sizeof header) != header.size)
    return luaL_error(L, "cannot read the host's copy of %s", lua_tostring(L, 1));
  if (luaL_loadbufferx(L, text, size, name, "t") != LUA_OK) return lua_error(L);
  lua_pushvalue(L, 1);
  lua_pushstring(L, name + 1);
  lua_call(L, 2, 1);
  return 1;
}

/* Its upvalue is the library's descriptor. */
static int load_library(lua_State *L) {
  push_package_field(L, "loadlib");
  lua_pushfstring(L, "/proc/self/fd/%s", lua_tostring(L, lua_upvalueindex(1)));
  lua_pushliteral(L, "luaopen_moonq_internal_curl");
  lua_call(L, 2, 2);
  if (lua_isnil(L, -2)) return lua_error(L);
  lua_call(L, 1, 1);
  return 1;
}

/* Pushes "moonq.a.b" for "/a/b.lua" or "/a/b/init.lua". */
static void push_module_name(lua_State *L, char *path) {
  *strrchr(path, '.') = '\0';
  char *last = strrchr(path, '/');
  if (!strcmp(last, "/init")) *last = '\0';
  lua_pushliteral(L, "moonq");
  luaL_gsub(L, path, "/", ".");
  lua_concat(L, 2);
}

/* A program that a handler starts inherits neither the variable nor the descriptors. */
void mq_snapshot_use(lua_State *L) {
  char *rest = getenv(VARIABLE);
  if (!rest) return;
  int sources = (int)strtol(rest, &rest, 10);
  int held = (int)strtol(rest, &rest, 10);
  lua_pushstring(L, rest + strspn(rest, " "));
  unsetenv(VARIABLE);
  fcntl(sources, F_SETFD, FD_CLOEXEC);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  entry header;
  for (off_t place = 0; pread(sources, &header, sizeof header, place) == sizeof header;
       place += (off_t)sizeof header + header.size) {
    push_module_name(L, header.path);
    lua_pushinteger(L, sources);
    lua_pushinteger(L, place);
    lua_pushvalue(L, -5);
    lua_pushcclosure(L, load_source, 3);
    lua_settable(L, -3);
  }
  if (fcntl(held, F_SETFD, FD_CLOEXEC) == 0) {
    lua_pushinteger(L, held);
    lua_pushcclosure(L, load_library, 1);
    lua_setfield(L, -2, C_MODULE);
  }
  lua_pop(L, 2);
}
