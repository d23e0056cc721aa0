#!/usr/bin/env bash
# Packs a static binary as a tarball, a .deb and an .rpm, with a krew manifest and their checksums.
set -euo pipefail
umask 022

usage="usage: dist.sh STATIC-BINARY OUTPUT-FOLDER"
binary=$(realpath "${1:?$usage}") out=$(realpath -m "${2:?$usage}")
cd "$(dirname "$0")/.."
die() { echo "dist: $*" >&2; exit 1; }

headers=$(readelf --program-headers --dynamic "$binary")
[[ $headers != *INTERP* && $headers != *NEEDED* ]] || die "$binary is not static"

version=$("$binary" --version | cut -d' ' -f2)
summary=$(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
arch=$(uname -m)
case $arch in
  x86_64) deb_arch=amd64 ;;
  aarch64) deb_arch=arm64 ;;
  *) die "no Debian name is known for $arch" ;;
esac
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

pack() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cz "$@"; }

usr=$work/root/usr
install -D "$binary" "$usr/bin/replace-node"
for host in oc kubectl; do ln -s replace-node "$usr/bin/$host-replace_node"; done
completion() { "$binary" completion "$1" | install -Dm644 /dev/stdin "$usr/share/$2"; }
completion bash bash-completion/completions/replace-node
completion fish fish/vendor_completions.d/replace-node.fish
completion zsh zsh/site-functions/_replace-node
mkdir -p "$usr/share/man/man1"
"$binary" reference --man "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*
install -Dm644 -t "$usr/share/doc/replace-node" README.md LICENSE
install -Dm644 -t "$usr/share/doc/replace-node/docs" docs/*.md docs/*.svg
install -Dm644 -t "$usr/share/doc/replace-node/docs/guides" docs/guides/*.md

name=replace-node-$version-linux-$arch
cp -a "$usr" "$work/$name"
pack -f "$work/out/$name.tar.gz" -C "$work" "$name"

# krew wants the file to have the plugin's name, and makes the link kubectl-replace_node itself.
cat >"$work/out/replace-node.yaml" <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: replace-node
spec:
  version: v$version
  shortDescription: Replace a bare-metal OpenShift node
  description: $summary.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: $deb_arch}
      uri: ${RELEASE_URL:-https://releases.example.com/replace-node}/$name.tar.gz
      sha256: "$(sha256sum <"$work/out/$name.tar.gz" | cut -d' ' -f1)"
      files:
        - {from: $name/bin/replace-node, to: .}
        - {from: $name/share/doc/replace-node/LICENSE, to: .}
      bin: replace-node
END

mkdir -p "$work/rpm"
PATH=$(scripts/tools.sh rpm):$PATH rpmbuild --quiet -bb packaging/replace-node.spec \
  --define "_topdir $work/rpm" --define "_tmppath $work/rpm" --define "_dbpath $work/rpm/db" \
  --define "_buildhost localhost" --define "dist_root $work/root" \
  --define "dist_version $version" --define "dist_summary $summary"
mv "$work"/rpm/RPMS/*/*.rpm "$work/out"

# A .deb is three files in an archive, so RHEL can build one too. Debian's zsh looks elsewhere.
mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"
mkdir "$work/deb"
(
  cd "$work/deb"
  echo 2.0 >debian-binary
  cat >control <<END
Package: replace-node
Version: $version-1
Architecture: $deb_arch
Maintainer: ${MAINTAINER:-The replace-node project}
Installed-Size: $(du -sk "$usr" | cut -f1)
Recommends: ipmitool, openssh-client
Section: admin
Priority: optional
Description: $summary
END
  pack -f control.tar.gz ./control
  pack -f data.tar.gz -C "$work/root" .
  ar rcD "$work/out/replace-node_$version-1_$deb_arch.deb" debian-binary control.tar.gz data.tar.gz
)

mkdir -p "$out"
cp "$work"/out/* "$out"
(cd "$work/out" && sha256sum -- *) | tee "$out/SHA256SUMS"
