#!/bin/sh
# isolated.sh COMMAND... runs it with mounts and processes of its own. When it ends, or this script
# is killed, the kernel removes all that it has mounted and started. It needs root.
exec unshare --mount --pid --fork --kill-child "$@"
