# `make check-musl` compiles the C with musl's headers. It links nothing, since Debian builds the
# other libraries only for glibc.

# Their headers and the kernel's lie among glibc's, which must stay out of reach. So each gets a
# link of its own. OpenSSL's are in two places.
LIBRARY_HEADERS = $(wildcard $(addprefix /usr/include/,openssl uv uv.h microhttpd.h linux asm-generic) \
  $(addprefix /usr/include/*-linux-gnu*/,curl lua5.4-deb-multiarch.h asm))

check-musl:
	@$(PACKAGES) build musl
	@rm -rf $(BUILD)/musl && mkdir -p $(BUILD)/musl/first $(BUILD)/musl/second
	@ln -s $(LIBRARY_HEADERS) $(BUILD)/musl/first
	@ln -s /usr/include/*-linux-gnu*/openssl $(BUILD)/musl/second
	musl-gcc $(filter-out -I/usr/include,$(ALL_CFLAGS)) -isystem $(BUILD)/musl/first \
	  -isystem $(BUILD)/musl/second -Werror -fsyntax-only $(shell find core -name '*.c')

.PHONY: check-musl
