# `make sanitize` and `make fuzz`, each with clang in a build directory of its own.
SANITIZERS := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
ASAN_RUNTIME = $(firstword $(wildcard $(shell clang -print-runtime-dir)/libclang_rt.asan.so \
  $(shell clang -print-runtime-dir)/libclang_rt.asan-$(shell uname -m).so))
FUZZ_SECONDS ?= 5
FUZZ_SEED ?= 1
FUZZERS := $(patsubst spec/fuzz/%.c,%,$(wildcard spec/fuzz/*.c))

# What `make sanitize` runs. Other specs spend their time in SQL, in Lua, or in C that these reach.
# Those of processes measure resident memory, in which ASan keeps what has been freed. Those of
# scarcity and platforms take away the processes and the /proc that its leak check needs.
C_FAULTS := backends isolation leases network outages problems sessions stopping
C_SPECS := spec/protocol spec/web/server_spec.lua spec/cli/enqueue_spec.lua \
  $(C_FAULTS:%=spec/faults/%_spec.lua) spec/output/host_spec.lua \
  $(filter-out %/schema_spec.lua,$(wildcard spec/tracing/*_spec.lua)) \
  $(filter-out spec/module/devdb/% spec/module/testing/% spec/host/systemd_spec.lua \
    spec/host/fairness_spec.lua spec/host/processes_spec.lua spec/host/scarcity_spec.lua \
    spec/module/exec/platforms_spec.lua, \
    $(wildcard spec/host/*_spec.lua spec/module/*_spec.lua spec/module/*/*_spec.lua))

# Takes the options of `make test`. A report from any process fails the spec file that started it.
# The inner make looks for ASan's runtime, which may only just have been installed.
sanitize:
	@$(PACKAGES) build server test clang
	+@$(SUBMAKE) BUILD=$(BUILD)/sanitize CC=clang CFLAGS="$(SANITIZERS) -shared-libasan" \
	  LDFLAGS='-Wl,-rpath,$$(dir $$(ASAN_RUNTIME))' SPEC="$(or $(SPEC),$(C_SPECS))" sanitized-specs

sanitized-specs: all $(SCHEMA) $(BUILD)/launcher/$(LUA)
	export MOONQ_SANITIZED=1 PATH="$(abspath $(BUILD))/launcher:$$PATH"; $(RUN_SPECS)

# Stock Lua needs ASan's runtime loaded first. LD_PRELOAD would pass it on to sh, psql and the like,
# and their leaks would be reported; the loader's own option does not. Given a path instead of a
# name, the loader itself leaks.
$(BUILD)/launcher/$(LUA): .ci/sanitize.mk
	mkdir -p $(@D)
	lua=$$(command -v $(LUA)); loader=$$(ldd "$$lua" | awk '$$1 ~ /^\/.*\/ld-/ { print $$1 }'); \
	  printf '#!/bin/sh\nexec %s --library-path %s --preload %s %s "$$@"\n' \
	    "$$loader" $(dir $(ASAN_RUNTIME)) $(notdir $(ASAN_RUNTIME)) "$$lua" >$@
	chmod +x $@

# Runs each spec/fuzz/NAME.c for FUZZ_SECONDS, with NAME.dict and the inputs in NAME/ if they exist.
fuzz:
	@$(PACKAGES) build clang
	+@$(SUBMAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link" fuzzers

fuzzers: $(addprefix fuzz-,$(FUZZERS))
	@test -n "$^" || { echo "There is no fuzz target in spec/fuzz." >&2; exit 1; }

$(addprefix fuzz-,$(FUZZERS)): fuzz-%: $(BUILD)/fuzzers/%
	rm -rf $<.corpus && mkdir $<.corpus
	$(SPEC_ENV) $< -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$<- \
	  $(addprefix -dict=,$(wildcard spec/fuzz/$*.dict)) $<.corpus $(wildcard spec/fuzz/$*/) \
	  >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	echo "fuzz $*: $$(tail -n 1 $<.log)"

# From an archive, a target takes only the objects that it needs, and never the program's main.
$(BUILD)/moonq.a: $(CORE) $(HTTP) $(HOST)
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/fuzzers/%: spec/fuzz/%.c $(BUILD)/moonq.a
	mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $^ $(HOST_LIBS) -lcurl -o $@

.PHONY: sanitize sanitized-specs fuzz fuzzers $(addprefix fuzz-,$(FUZZERS))
