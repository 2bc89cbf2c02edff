#!/bin/sh
# pack.sh DIST VERSION RUST_TARGET BINARY: writes the plugin's archive and its checksum to DIST.
set -eu
here=$(dirname "$0")
. "$here/names.sh"
dist=$1 binary=$4
archive=$(archive_name "$2" "$3")
program=$(basename "$binary")

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
# Copies, because krew refuses an archive that holds a link.
install -m 755 "$binary" "$stage/$program"
install -m 644 "$here/../LICENSE" "$stage/LICENSE"

mkdir -p "$dist"
cd "$dist"
# COPYFILE_DISABLE keeps macOS from adding its ._ files.
COPYFILE_DISABLE=1 tar -C "$stage" -czf "$archive" "$program" LICENSE
checksum "$archive" >"$archive.sha256"
echo "$dist/$archive"
