#!/bin/sh
# packages.sh GROUP... installs the system packages of those groups that this machine lacks.
# Without apt it lists them and fails. Each is found by a test, so it may come from anywhere.
set -eu

packages() {
  cat <<'END'
build   gcc                   has_program ${CC:-cc}
build   libc6-dev             has_header stdio.h
build   pkg-config            has_program pkg-config
build   lua5.4                has_program lua5.4
build   liblua5.4-dev         has_library lua5.4
build   libpq-dev             has_library libpq
build   libssl-dev            has_library libcrypto
build   libuv1-dev            has_library libuv
build   libcurl4-openssl-dev  has_library libcurl
build   libmicrohttpd-dev     has_library libmicrohttpd
build   lua-cjson             has_module cjson
build   lua-argparse          has_module argparse
server  postgresql            has_postgresql
test    lua-busted            has_module busted.runner
test    lua-luv               has_module luv
test    lua-socket            has_module socket
test    lua5.1                has_program lua5.1
test    lua-sql-postgres      has_module luasql.postgres
test    pgbouncer             has_program pgbouncer
test    openssl               has_program openssl
test    curl                  has_program curl
test    faketime              has_program faketime
test    graphicsmagick        has_program gm
test    python3               has_program python3
lint    clang-format          has_program clang-format
lint    clang-tidy            has_program clang-tidy
lint    lua-check             has_program luacheck
musl    musl-tools            has_program musl-gcc
npm     npm                   has_program npm
clang   clang                 has_program clang
clang   llvm                  has_program llvm-symbolizer
clang   libclang-rt-dev       has_sanitizers
rock    luarocks              has_program luarocks
rock    git                   has_program git
zip     zip                   has_program zip
deb     build-essential       is_installed build-essential
deb     debhelper             has_program dh
trial   ccache                has_program ccache
trial   debootstrap           has_program debootstrap
trial   lintian               has_program lintian
extra   chromium              has_program chromium
extra   chromium-driver       has_program chromedriver
extra   luajit2               has_program luajit
extra   nginx                 has_program nginx
extra   libnginx-mod-http-lua ls /usr/lib/nginx/modules/ngx_http_lua_module.so
extra   prometheus            has_program promtool
extra   systemd               has_program systemd-analyze
END
}

has_program() { PATH=$PATH:/usr/sbin command -v "$1"; }
has_header() { echo "#include <$1>" | ${CC:-cc} -E -; }
has_library() { pkg-config --exists "$1"; }
has_module() { lua5.4 -e "assert(package.searchpath('$1', package.path .. ';' .. package.cpath))"; }
is_installed() { [ "$(dpkg-query -Wf '${db:Status-Status}' "$1")" = installed ]; }
has_sanitizers() { ls "$(clang -print-runtime-dir)"/libclang_rt.fuzzer*; }
has_postgresql() {
  [ -n "${PG_BINDIR:-}" ] || has_program initdb || ls /usr/lib/postgresql/*/bin/initdb ||
    ls "$(pg_config --bindir)/initdb"
}

missing=$(packages | while read -r group package test; do
  case " $* " in
  *" $group "*) eval "$test" </dev/null >/dev/null 2>&1 || printf ' %s' "$package" ;;
  esac
done)
[ -n "$missing" ] || exit 0

give_up() {
  printf '%s\n %s\n' "$1" "$missing" >&2
  exit 1
}

has_program apt-get >/dev/null ||
  give_up "Install what Debian calls these packages, then run this again:"
as_root=
if [ "$(id -u)" != 0 ]; then
  has_program sudo >/dev/null || give_up "Ask root to apt-get install these, then run this again:"
  as_root=sudo
fi

echo "Installing missing system packages with ${as_root:+sudo }apt-get:$missing"
apt_get() {
  $as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=120 -o DPkg::Use-Pty=0 "$@" >/dev/null
}
apt_get update || echo "The package lists could not all be updated; trying those at hand." >&2
# shellcheck disable=SC2086 # one word for each package
apt_get install -y --no-install-recommends $missing ||
  give_up "These could not be installed; install them, then run this again:"
