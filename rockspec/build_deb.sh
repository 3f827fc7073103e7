#!/bin/sh
# build_deb.sh VERSION ARCHIVE builds the Debian package from the source archive, and puts it in the
# archive's directory. It needs no root.
set -eu
version=$1 archive=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
# Debian's tools choose the flags and the directories, whatever the make that runs this was given.
unset MAKEFLAGS MAKELEVEL DESTDIR PREFIX

source=$work/moonq-$version
tar -xzf "$archive" -C "$work"
cp -R "$source/rockspec/debian" "$source/debian"
cp "$source/LICENSE" "$source/debian/copyright"
maintainer=$(sed -n 's/^Maintainer: //p' "$source/debian/control")
date=$(date -Ru -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
cat >"$source/debian/changelog" <<END
moonq ($version) unstable; urgency=medium

  * See upgrading.md in this directory for the changes.

 -- $maintainer  $date
END

(cd "$source" && dpkg-buildpackage --build=binary --no-sign --no-pre-clean)
cp "$work"/moonq_*.deb "$(dirname "$archive")/"
