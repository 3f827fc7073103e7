VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g
LUA_CFLAGS ?= $(shell pkg-config --cflags lua5.4)
LUA_LIBS ?= $(shell pkg-config --libs lua5.4)

MIGRATIONS := $(sort $(wildcard sql/migrations/*.sql))
FUNCTIONS := $(sort $(wildcard sql/functions/*.sql))

ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -Wall -Wextra -Icore \
  -I$(shell pg_config --includedir) $(LUA_CFLAGS) -DMQ_VERSION='"$(VERSION)"' \
  -DMQ_SCHEMA_VERSION=$(words $(MIGRATIONS)) -DMQ_SCHEMA_FILE='"$(BUILD)/schema.sql"' $(CFLAGS)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
CORE := $(call objects,core/pg/*.c core/queue/*.c core/binding/*.c)
HTTP := $(call objects,core/binding/http/*.c)
HOST := $(call objects,core/host/*.c core/host/*/*.c)
MODULES := $(BUILD)/lib/lua/5.4/moonq

# $(BUILD) has the shape of an installed prefix, so the program runs from it as it will when installed.
all: $(MODULES)/core.so $(BUILD)/share/lua/5.4/moonq \
  $(if $(HTTP),$(MODULES)/internal/curl.so) $(if $(HOST),$(BUILD)/bin/moonq)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/core/queue/schema.o: $(BUILD)/schema.sql
$(BUILD)/schema.sql: sql/assemble.sh $(MIGRATIONS) $(FUNCTIONS)
	@mkdir -p $(@D)
	sh sql/assemble.sh > $@

# nodelete: a thread that is still connecting must outlive the Lua state that loaded its code.
$(MODULES)/core.so: $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -pthread -Wl,-z,nodelete $^ $(LDFLAGS) -lpq -lcrypto -lm -o $@

$(MODULES)/internal/curl.so: $(HTTP)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -Wl,-z,nodelete $^ $(LDFLAGS) -lcurl -o $@

$(BUILD)/bin/moonq: $(HOST) $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -pthread $^ $(LDFLAGS) $(LUA_LIBS) -lpq -lcrypto -luv -lmicrohttpd -lm -o $@

$(BUILD)/share/lua/5.4/moonq:
	@mkdir -p $(@D)
	ln -sfn $(CURDIR)/lua/moonq $@

# A recipe that starts with $(SPEC_ENV) can use the build and spec/support from Lua.
LUA ?= lua5.4
SPEC_ENV = env -u LUA_PATH_5_4 -u LUA_CPATH_5_4 -u LUA_INIT -u LUA_INIT_5_4 \
  MOONQ_BUILD="$(abspath $(BUILD))" MOONQ_LUA="$$(command -v $(LUA))" \
  LUA_PATH="$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$${LUA_PATH:-;}" \
  LUA_CPATH="$(abspath $(BUILD))/lib/lua/5.4/?.so;$${LUA_CPATH:-;}"

# Takes SPEC=FILES, FILTER=PATTERN, JOBS=N, TIME_LIMIT=SECONDS and PG_BINDIR=DIRECTORY.
test: all $(if $(MIGRATIONS),$(BUILD)/schema.sql)
	@$(SPEC_ENV) $(LUA) spec/support/suite.lua $(SPEC)

-include $(patsubst %.o,%.d,$(CORE) $(HTTP) $(HOST))
.PHONY: all test
.DELETE_ON_ERROR:
