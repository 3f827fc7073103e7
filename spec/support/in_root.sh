#!/bin/sh
# in_root.sh ROOT USER COMMAND... runs it in that Debian root much as a container would: as process
# 1, with /proc mounted, and with no variable but PATH and http_proxy.
root=$1 user=$2
shift 2
exec sh "$(dirname "$0")/isolated.sh" --mount-proc="$root/proc" \
  env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin http_proxy="${http_proxy:-}" \
  chroot --userspec="$user" "$root" "$@"
