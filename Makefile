VERSION := 0.3.0
BUILD := build
PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LUADIR = $(PREFIX)/share/lua/5.4
LIBDIR = $(PREFIX)/lib/lua/5.4
LUA ?= lua5.4
CFLAGS ?= -O2 -g
LUA_CFLAGS ?= $(shell pkg-config --cflags lua5.4)
LUA_LIBS ?= $(shell pkg-config --libs lua5.4)

MIGRATIONS := $(sort $(wildcard sql/migrations/*))
SQL := $(shell find sql ! -name README.md ! -path sql/tables.sql)

ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -Wall -Wextra -Icore \
  -I$(shell pg_config --includedir) $(LUA_CFLAGS) -DMQ_VERSION='"$(VERSION)"' \
  -DMQ_SCHEMA_VERSION=$(words $(MIGRATIONS)) -DMQ_SCHEMA_FILE='"$(BUILD)/schema.sql"' $(CFLAGS)
HOST_LIBS = $(LUA_LIBS) -lpq -lssl -lcrypto -luv -lmicrohttpd -lrt -lm

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
CORE := $(call objects,core/base/*.c core/pg/*.c core/queue/*.c core/trace/*.c \
  core/binding/*.c core/binding/json/*.c)
HTTP := $(call objects,core/binding/http/*.c)
COURIER := $(call objects,core/binding/courier/*.c)
HOST := $(call objects,core/host/*.c core/host/*/*.c core/host/*/*/*.c)
MODULES := $(BUILD)/lib/lua/5.4/moonq

# $(BUILD) has the shape of an installed prefix, so the program runs from it as it will when installed.
all: $(MODULES)/core.so $(BUILD)/share/lua/5.4/moonq $(MODULES)/internal/courier.so \
  $(if $(HTTP),$(MODULES)/internal/curl.so) $(if $(HOST),$(BUILD)/bin/moonq)

# Holds the compiler's command line and changes only with it, as when a migration is added.
$(BUILD)/flags: FORCE
	@mkdir -p $(@D)
	@echo $(CC) $(ALL_CFLAGS) $(LDFLAGS) | cmp -s - $@ || echo $(CC) $(ALL_CFLAGS) $(LDFLAGS) >$@

$(BUILD)/obj/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/core/queue/schema.o: $(BUILD)/schema.sql
$(BUILD)/schema.sql: $(SQL)
	@mkdir -p $(@D)
	sh sql/assemble.sh > $@

# nodelete: a thread that is still connecting must outlive the Lua state that loaded its code.
$(MODULES)/core.so: $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -pthread -Wl,-z,nodelete $^ $(LDFLAGS) -lpq -lssl -lcrypto -lm -o $@

$(MODULES)/internal/curl.so: $(HTTP)
$(MODULES)/internal/courier.so: $(COURIER)
$(MODULES)/internal/curl.so $(MODULES)/internal/courier.so:
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -Wl,-z,nodelete $^ $(LDFLAGS) -lcurl -o $@

$(BUILD)/bin/moonq: $(HOST) $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -pthread $^ $(LDFLAGS) $(HOST_LIBS) -o $@

$(BUILD)/share/lua/5.4/moonq:
	@mkdir -p $(@D)
	ln -sfnr lua/moonq $@

install: all
	find lua -type f -printf '%P\n' | xargs -I{} install -Dm644 lua/{} "$(DESTDIR)$(LUADIR)/{}"
	find $(MODULES) -name '*.so' -printf '%P\n' | \
	  xargs -I{} install -D $(MODULES)/{} "$(DESTDIR)$(LIBDIR)/moonq/{}"
	install -D $(BUILD)/bin/moonq "$(DESTDIR)$(BINDIR)/moonq"

clean:
	rm -rf $(BUILD)

# The targets below install the system packages that they lack, and only then build.
PACKAGES := sh .ci/packages.sh
SUBMAKE = $(MAKE) --silent --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
SCHEMA := $(if $(MIGRATIONS),$(BUILD)/schema.sql)

# A recipe that starts with $(SPEC_ENV) can use the build and spec/support from Lua.
SPEC_ENV = env -u LUA_PATH_5_4 -u LUA_CPATH_5_4 -u LUA_INIT -u LUA_INIT_5_4 \
  MOONQ_BUILD="$(abspath $(BUILD))" MOONQ_LUA="$$(command -v $(LUA))" \
  LUA_PATH="$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$${LUA_PATH:-;}" \
  LUA_CPATH="$(abspath $(BUILD))/lib/lua/5.4/?.so;$${LUA_CPATH:-;}"
RUN_SPECS = exec $(SPEC_ENV) $(LUA) spec/support/suite.lua $(SPEC)

# Counts of costs, storms of random work, and whatever needs a browser.
SLOW_SPECS := $(wildcard spec/sql/*/cost_spec.lua) spec/sql/budgets_spec.lua \
  spec/faults/idle_workers_spec.lua spec/faults/chaos_spec.lua spec/sql/claim/model_spec.lua \
  spec/sql/workflows/orders_spec.lua spec/sql/workflows/order_actions_spec.lua \
  spec/output/crashes_spec.lua $(wildcard spec/web/*browser_spec.lua)

# Takes SPEC=FILES, FILTER=PATTERN, JOBS=N, TIME_LIMIT=SECONDS, HOSTILE=1 and PG_BINDIR=DIRECTORY.
# It runs a slow spec only if SPEC names that very file.
test:
	@$(PACKAGES) build server test
	+@$(SUBMAKE) all $(SCHEMA)
	@export MOONQ_SLOW_SPECS="$(SLOW_SPECS)"; $(RUN_SPECS)

.PHONY: test-slow
test-slow:
	+@$(SUBMAKE) test SPEC="$(SLOW_SPECS)"

demo:
	@$(PACKAGES) build server
	+@$(SUBMAKE) all
	@$(SPEC_ENV) sh spec/support/demo.sh

tables:
	@$(PACKAGES) build server test
	+@$(SUBMAKE) all
	@$(SPEC_ENV) $(LUA) spec/support/write_tables.lua

# Takes SEED=N, TASKS=N and FENCING=off.
chaos:
	@$(PACKAGES) build server test
	+@$(SUBMAKE) all
	@exec $(SPEC_ENV) $(LUA) spec/faults/chaos.lua

# Takes ONLY=NAMES, EXCEPT=NAMES, BASELINE=COMMIT, ROUNDS=N, SCALE=FACTOR and BENCH_DATABASE=URL.
bench:
	@$(PACKAGES) build server test
	+@$(SUBMAKE) all
	@exec $(SPEC_ENV) $(LUA) spec/bench/run.lua

SOURCES := $(wildcard core lua sql handlers spec rockspec docs Makefile README.md LICENSE .ci)
# The client's is in a folder of its own, so that a plain `luarocks make` finds only one.
ROCKSPECS := $(wildcard rockspec/*-$(VERSION)-*.rockspec rockspec/*/*-$(VERSION)-*.rockspec)
ARCHIVE := $(BUILD)/dist/moonq-$(VERSION).tar.gz

$(ARCHIVE): FORCE
	@mkdir -p $(@D)
	tar -czf $@ --transform 's,^,moonq-$(VERSION)/,S' --owner=0 --group=0 \
	  --exclude=node_modules $(SOURCES)

# A source rock is a zip of a rockspec and the archive. `luarocks pack` would need an absolute URL.
dist: $(ARCHIVE)
	@$(PACKAGES) zip
	rm -f $(BUILD)/dist/*.src.rock
	for spec in $(ROCKSPECS); do \
	  zip -qj $(BUILD)/dist/$$(basename $$spec .rockspec).src.rock $$spec $(ARCHIVE) || exit; \
	done

deb: $(ARCHIVE)
	@$(PACKAGES) build deb
	sh rockspec/build_deb.sh $(VERSION) $(ARCHIVE)

check-packages:
	@$(PACKAGES) build server test rock zip deb trial
	@sh spec/support/check_packages.sh $(SOURCES)

include .ci/lint.mk .ci/musl.mk .ci/sanitize.mk

-include $(patsubst %.o,%.d,$(CORE) $(HTTP) $(COURIER) $(HOST))
.PHONY: all install dist deb clean test demo tables chaos bench check-packages FORCE
.DELETE_ON_ERROR:
