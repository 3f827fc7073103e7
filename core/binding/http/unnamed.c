#include "binding/http/unnamed.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *push_directory(lua_State *L, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? lua_pushlstring(L, path, (size_t)(slash - path) + 1) : lua_pushstring(L, "./");
}

static int refuse(lua_State *L, const char *path, const char *problem) {
  lua_pushnil(L);
  lua_pushfstring(L, "%s: %s", path, problem);
  return 2;
}

static int close_file(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  return luaL_fileresult(L, fclose(stream->f) == 0, NULL);
}

/* A file that replaces another gets no permission that the other lacked. */
int mq_create_unnamed(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  struct stat old;
  bool replaces = lstat(path, &old) == 0;
  if (!replaces && errno != ENOENT) return luaL_fileresult(L, 0, path);
  if (replaces && !S_ISREG(old.st_mode)) return refuse(L, path, "not a regular file");
  const char *directory = push_directory(L, path);
  luaL_Stream *stream = lua_newuserdatauv(L, sizeof *stream, 0);
  *stream = (luaL_Stream){0};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  int fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, replaces ? old.st_mode & 0777 : 0666);
  if (fd < 0 && errno == EOPNOTSUPP)
    return refuse(L, directory, "its file system lacks O_TMPFILE; use a directory on a local disk");
  if (fd < 0) return luaL_fileresult(L, 0, directory);
  stream->f = fdopen(fd, "w");
  if (!stream->f) {
    close(fd);
    return luaL_fileresult(L, 0, path);
  }
  stream->closef = close_file;
  return 1;
}

static bool link_as(int fd, const char *path) {
  char source[32];
  (void)snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
  return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* A link can't replace a file, but a rename can. The inode makes the passing name unique. */
static bool replace(lua_State *L, int fd, const char *path) {
  struct stat info;
  if (fstat(fd, &info) != 0) return false;
  const char *passing =
      lua_pushfstring(L, "%s.moonq-%I", push_directory(L, path), (lua_Integer)info.st_ino);
  if (!link_as(fd, passing)) return false;
  if (rename(passing, path) == 0) return true;
  int error = errno;
  unlink(passing);
  errno = error;
  return false;
}

int mq_give_name(lua_State *L) {
  luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, stream->closef, 1, "the file is closed");
  const char *path = luaL_checkstring(L, 2);
  int fd = fileno(stream->f);
  bool is_named = fflush(stream->f) == 0 && fdatasync(fd) == 0 &&
                  (link_as(fd, path) || (errno == EEXIST && replace(L, fd, path)));
  return luaL_fileresult(L, is_named, path);
}
