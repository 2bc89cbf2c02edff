#!/bin/sh
# render.sh DIST VERSION: writes DIST/fleet.yaml for the archives of that version in DIST, and
# DIST/index, a git repository that krew takes as a custom index.
#
# RELEASE_URL is where the archives will be served. Without it the manifest names the local files,
# which krew reads only when given --archive. HOMEPAGE is optional.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
. "$here/names.sh"
dist=$1 version=$2
cd "$dist"
url=${RELEASE_URL:-file://$PWD}

set -- "kubectl-fleet_v${version}_"*.tar.gz
if [ ! -f "$1" ]; then
  echo "error: $dist holds no archive of version $version; run: make dist" >&2
  exit 1
fi

{
  while IFS= read -r line; do
    case $line in
      '#'*) ;;
      *@VERSION@*) echo "${line%@VERSION@*}$version" ;;
      *@HOMEPAGE@*) [ -z "${HOMEPAGE:-}" ] || echo "${line%@HOMEPAGE@*}$HOMEPAGE${line#*@HOMEPAGE@}" ;;
      *) printf '%s\n' "$line" ;;
    esac
  done <"$here/fleet.yaml"

  for archive; do
    platform=${archive#"kubectl-fleet_v${version}_"}
    platform=${platform%.tar.gz}
    program=kubectl-fleet
    case $platform in windows_*) program=$program.exe ;; esac
    cat <<PLATFORM
    - selector:
        matchLabels: {os: ${platform%_*}, arch: ${platform#*_}}
      uri: "${url%/}/$archive"
      sha256: "$(checksum "$archive" | cut -c 1-64)"
      bin: $program
PLATFORM
  done
} >fleet.yaml

mkdir -p index/plugins
cp fleet.yaml index/plugins/
cd index
[ -d .git ] || git -c init.defaultBranch=main init --quiet
git add plugins
git diff --cached --quiet ||
  git -c user.name=kubectl-fleet -c user.email= -c commit.gpgSign=false commit --quiet --message "Release fleet v$version"
echo "$dist/fleet.yaml"
