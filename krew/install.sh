#!/bin/sh
# install.sh DIST VERSION RUST_TARGET: installs the archive in DIST through krew.
set -eu
. "$(dirname "$0")/names.sh"
manifest=$1/fleet.yaml
archive=$1/$(archive_name "$2" "$3")

# krew skips a plugin whose name is installed, and still reports success.
receipt=${KREW_ROOT:-$HOME/.krew}/receipts/fleet.yaml
if [ -f "$receipt" ]; then
  if ! grep -q 'kubectl-fleet_v.*\.tar\.gz' "$receipt"; then
    echo "error: an unrelated plugin called fleet is installed; first run: kubectl krew uninstall fleet" >&2
    exit 1
  fi
  kubectl krew uninstall fleet
fi
kubectl krew install --manifest="$manifest" --archive="$archive"
