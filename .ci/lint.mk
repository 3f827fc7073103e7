# `make lint` and `make format`. Tools that Debian lacks come from the PATH, else go into ./.tools.
STYLUA := $(or $(shell command -v stylua),.tools/node_modules/.bin/stylua)
LUA_LS := $(or $(shell command -v lua-language-server),.tools/lua-ls/bin/lua-language-server)

# FILES narrows either target to some files and directories.
FILES := $(wildcard core lua handlers spec rockspec)
C_FILES := $(shell find $(FILES) -name '*.[ch]')
LUA_FILES := $(shell find $(FILES) -name '*.lua' -o -name '*.rockspec')
HEADERS := $(shell find core spec -name '*.h')
TIDIED = $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
STRICT = $(patsubst %.c,$(BUILD)/werror/obj/%.o,$(filter core/%.c,$(C_FILES)))
LINTERS := $(if $(filter-out spec/%,$(LUA_FILES)),lint-types) \
  $(if $(LUA_FILES),lint-lua-format lint-luacheck) \
  $(if $(C_FILES),lint-c-format lint-tidy) $(if $(STRICT),lint-warnings) \
  $(if $(filter file,$(origin FILES)),lint-layers) $(if $(filter sql%,$(FILES)),lint-sql)

.tools/node_modules/.bin/stylua:
	@$(PACKAGES) npm
	npm install --silent --no-audit --no-fund --prefix .tools @johnnymorganz/stylua-bin@2.5.2

.tools/lua-ls/bin/lua-language-server:
	@command -v micromamba >/dev/null || \
	  { echo "Put lua-language-server on the PATH, or micromamba to fetch it with." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/lua-ls" \
	  --override-channels --channel conda-forge lua-language-server=3.17.1

format: $(STYLUA)
	@$(PACKAGES) lint
	@$(if $(C_FILES),clang-format -i $(C_FILES))
	@$(if $(LUA_FILES),$(STYLUA) $(LUA_FILES))

lint: $(STYLUA) $(LUA_LS)
	@test -n "$(strip $(LINTERS))" || \
	  { echo "There is no C, Lua or SQL in $(FILES)." >&2; exit 1; }
	@$(PACKAGES) build lint
	+@$(SUBMAKE) --keep-going --output-sync $(LINTERS)
	@echo "lint: clean"

lint-c-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-lua-format: $(STYLUA)
	$(STYLUA) --check $(LUA_FILES)

lint-luacheck:
	luacheck -q --no-color --formatter plain --codes $(LUA_FILES)

lint-warnings:
	$(MAKE) BUILD=$(BUILD)/werror CFLAGS="-O2 -Werror" $(STRICT)

# Cycles cross files, so `make lint` runs this one only without FILES.
lint-layers: $(CORE) $(HTTP) $(COURIER) $(HOST)
	sh .ci/layers.sh $^

# The layers that need no objects, which include those of the SQL.
lint-sql:
	sh .ci/layers.sh

# Types cross files, so this one always reads all of the source.
lint-types: $(LUA_LS)
	mkdir -p $(BUILD)/lua-ls
	$(LUA_LS) --check="$(CURDIR)" --checklevel=Warning --check_format=pretty \
	  --logpath="$(abspath $(BUILD))/lua-ls" --metapath="$(abspath $(BUILD))/lua-ls/meta" \
	  >$(BUILD)/lua-ls/output 2>&1 || { sed 's/.*\r//' $(BUILD)/lua-ls/output; exit 1; }

lint-tidy: $(TIDIED)

$(BUILD)/tidy/%.ok: %.c .clang-tidy $(HEADERS)
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(ALL_CFLAGS) -fno-caret-diagnostics
	@touch $@

.PHONY: format lint lint-layers $(LINTERS)
