#!/bin/sh
# check_packages.sh SOURCE... installs moonq in each way that it ships, from a copy of those files.
# Once the copy is deleted, each installation must run a task. Only the minimal Debian root needs
# the network, for this machine's mirror, and only it needs root.
set -eu

work=$(mktemp -d)
repository=$PWD root=$work/debian bootstrapping=

# debootstrap may have ended long ago, and its process id may be another program's by now.
clean_up() {
  if grep -qsx "PPid:[[:space:]]*$$" "/proc/${bootstrapping:-none}/status"; then
    kill -KILL "$bootstrapping" || true
  fi
  wait
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' HUP INT TERM
unset MAKEFLAGS MAKELEVEL BUILD LUA_PATH LUA_CPATH LUA_PATH_5_4 LUA_CPATH_5_4
export MAKEFLAGS="-j$(nproc)"

is_root() { [ "$(id -u)" = 0 ]; }

# The system's Lua packages stand in for the rocks, and an empty directory for the rock server.
# The three rocks are compiled alike, so with ccache the last two cost little.
mkdir "$work/server" "$work/checkout" "$work/installed"
export CCACHE_DIR="$work/ccache"
export LUAROCKS_CONFIG_5_4="$work/luarocks-5.4.lua" LUAROCKS_CONFIG_5_1="$work/luarocks-5.1.lua"
: >"$LUAROCKS_CONFIG_5_1"
cat >"$LUAROCKS_CONFIG_5_4" <<'END'
rocks_provided = { ["lua-cjson"] = "2.1.0-1", argparse = "0.7.1-1" }
variables = { CC = "ccache cc" }
END

rocks() {
  tree=$work/installed/$1
  shift
  luarocks --lua-version 5.4 --only-server="$work/server" --tree="$tree" "$@"
}

# The client goes into Lua 5.1, where any use of a compiler or of make would fail.
client_rocks() {
  tree=$work/installed/client-$1
  shift
  luarocks --lua-version 5.1 --only-server="$work/server" --tree="$tree" "$@" \
    --deps-mode=none CC=false LD=false MAKE=false
}

copy_checkout() {
  tar -c --exclude=node_modules "$@" | tar -x --no-same-owner -C "$work/checkout"
  cd "$work/checkout"
  git init -q
  git add -A
  git -c user.name=moonq -c user.email=moonq@localhost -c commit.gpgsign=false commit -qm Copy
}

install_by_luarocks_make() { rocks luarocks-make make; }

install_from_source_rock() {
  make dist
  rocks source-rock install build/dist/moonq-[0-9]*.src.rock
  client_rocks source-rock install build/dist/moonq-client-*.src.rock
}

install_from_git_url() {
  cp rockspec/*.rockspec rockspec/client/*.rockspec ..
  sed -i "s|^source = .*|source = { url = \"git+file://$PWD\" }|" ../*.rockspec
  cd ..
  rocks git-url install moonq-[0-9]*.rockspec
  client_rocks git-url install moonq-client-*.rockspec
}

# Staged and then moved, as a distribution's package would be. It reuses the repository's objects.
install_by_make() {
  mkdir -p build
  cp -a "$repository/build/obj" "$repository/build/flags" "$repository/build/schema.sql" build/
  make install DESTDIR="$work/stage" PREFIX="$work/installed/make-install"
  mv "$work/stage$work/installed/make-install" "$work/installed/"
}

# From the source archive, and never as root.
build_and_lint_deb() {
  mkdir "$work/deb"
  tar -xzf build/dist/moonq-*.tar.gz --strip-components=1 -C "$work/deb"
  cd "$work/deb"
  unprivileged=
  if is_root; then
    chmod o+x "$work"
    chown -R nobody .
    unprivileged="setpriv --reuid=nobody --regid=nogroup --clear-groups"
  fi
  $unprivileged env HOME="$PWD" make deb
  $unprivileged env HOME="$PWD" lintian --fail-on error build/dist/moonq_*.deb
}

# This machine's release, from the mirror and through the proxy that its apt uses.
start_bootstrap() {
  release=$(. /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $release" 'Component: main' 'Identifier: Packages' | head -n 1)
  [ -n "$mirror" ] || { echo "apt has no mirror for $release." && exit 1; }
  eval "$(apt-config shell http_proxy Acquire::http::Proxy)"
  export http_proxy
  sh spec/support/isolated.sh debootstrap --variant=minbase "$release" "$root" "$mirror" \
    >"$work/bootstrap.log" 2>&1 &
  bootstrapping=$!
}

finish_bootstrap() {
  status=0
  wait "$bootstrapping" || status=$?
  bootstrapping=
  [ $status = 0 ] || { cat "$work/bootstrap.log" && echo "debootstrap failed" && exit 1; }
}

# With the RUN command of the container image in docs/deploying.md.
install_deb() {
  cp "$work"/deb/build/dist/moonq_*.deb "$root/tmp/"
  command=$(sed -n '/^RUN /,/[^\\]$/{s/^RUN //;p}' docs/deploying.md)
  sh "$repository/spec/support/in_root.sh" "$root" root sh -c "$command"
}

# Calls a function, and shows its output only if it fails.
step() {
  started=$(date +%s)
  # Not `|| ...`, which would switch off set -e inside the function.
  ($1) >"$work/log" 2>&1 &
  wait $! || { cat "$work/log" && echo "$1 failed" && exit 1; }
  echo "$1: $(($(date +%s) - started)) s"
}

if is_root; then start_bootstrap; fi
make -s all
copy_checkout "$@"
step install_by_luarocks_make
step install_from_source_rock
step install_from_git_url
step install_by_make
step build_and_lint_deb
if is_root; then
  finish_bootstrap
  step install_deb
  export MOONQ_DEBIAN_ROOT="$root"
fi
cd "$repository"
rm -rf "$work/checkout" "$work/stage" "$work/deb"

MOONQ_INSTALLED=$work/installed \
  make -s test SPEC='spec/support/installed.lua spec/support/installed_deb.lua'
