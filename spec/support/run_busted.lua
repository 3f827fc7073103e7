-- busted's command line, for the interpreter of our choice: Debian's `busted` starts Lua 5.1.
require("busted.runner") { standalone = false }
