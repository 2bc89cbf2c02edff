# shellcheck shell=sh
# How archives are named, for the scripts beside this file.

# archive_name VERSION RUST_TARGET. krew knows platforms by Go's names.
archive_name() {
  case $2 in
    *-linux-*) os=linux ;;
    *-apple-darwin) os=darwin ;;
    *-windows-*) os=windows ;;
    *) os= ;;
  esac
  case $2 in
    x86_64-*) arch=amd64 ;;
    aarch64-*) arch=arm64 ;;
    *) arch= ;;
  esac
  if [ -z "$os" ] || [ -z "$arch" ]; then
    echo "error: there is no krew archive for $2; use: cargo install --locked --path plugin" >&2
    return 1
  fi
  echo "kubectl-fleet_v$1_${os}_$arch.tar.gz"
}

# checksum FILE, as a line that `sha256sum --check` reads.
checksum() {
  if command -v sha256sum >/dev/null; then sha256sum "$1"; else shasum -a 256 "$1"; fi
}
