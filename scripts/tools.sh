#!/usr/bin/env bash
# Fetches the programs that the build and the lab need into a cache outside git.
#
#   tools.sh protoc   prints the path of protoc
#   tools.sh lab      prints a folder with etcd, kube-apiserver and their companions
#   tools.sh sushy    prints the path of sushy-emulator
#   tools.sh ipmi     prints a folder with ipmitool and ipmi_sim, and adds ipmi_sim to the lab's
#   tools.sh ssh      adds OpenSSH's server to the lab's folder. As root, it also makes sshd's account
#   tools.sh installer  adds coreos-installer to the lab's folder, and prints that folder
#   tools.sh peers    prints a folder with weed (an S3 server), promtool, age and age-keygen
#   tools.sh deny     prints the path of cargo-deny
#   tools.sh linters  prints a folder with ruff and shellcheck
#   tools.sh rpm      prints a folder with rpmbuild and rpm
#
# Progress goes to stderr. A second call finds the cache and fetches nothing.
set -euo pipefail

KUBERNETES=1.34.3
PROTOBUF=7.35.1
ETCD=3.5.16
SUSHY=2.2.0
PYGHMI=1.6.20
DENY=0.19.0
RPM=4.20.1
RUFF=0.16.9
SHELLCHECK=0.11.0
SEAWEEDFS=4.18
INSTALLER=0.27.0

cache=${REPLACE_NODE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/replace-node}
mkdir -p "$cache"
exec 9>"$cache/.lock"
flock 9

say() { echo "tools: $*" >&2; }
die() { say "$*"; exit 1; }

# conda_env NAME PACKAGE...: an environment of conda-forge packages, made once.
conda_env() {
  local dir=$cache/$1 manager
  shift
  if [ ! -e "$dir/.complete" ]; then
    manager=$(command -v micromamba || command -v mamba || command -v conda) ||
      die "micromamba, mamba or conda is needed to fetch $*; see docs/lab.md for other ways"
    say "fetching $*"
    rm -rf "$dir"
    timeout 1200 "$manager" create --quiet --yes --prefix "$dir" \
      --override-channels --channel conda-forge "$@" >&2 || return 1
    touch "$dir/.complete"
  fi
  echo "$dir"
}

# Unpacks etcd from Debian trixie with a private apt state, so that it needs no root.
debian_etcd() {
  local dir=$cache/etcd-$ETCD mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  if [ ! -e "$dir/.complete" ]; then
    command -v apt-get >/dev/null && [ -r "$keyring" ] || return 1
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
      awk '$2 !~ /-/ && !found { print $1; found = 1 }')
    [ -n "$mirror" ] || return 1
    say "fetching etcd $ETCD"
    rm -rf "$dir"
    mkdir -p "$dir/apt/lists/partial" "$dir/apt/cache" "$dir/apt/none"
    echo "deb [signed-by=$keyring] $mirror trixie main" >"$dir/apt/sources.list"
    local apt=(timeout 600 apt-get -qq -o "Dir::Etc::SourceList=$dir/apt/sources.list"
      -o "Dir::Etc::SourceParts=$dir/apt/none" -o "Dir::State::Lists=$dir/apt/lists"
      -o "Dir::Cache=$dir/apt/cache" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update >&2 || return 1
    (cd "$dir/apt" && "${apt[@]}" download "etcd-server=$ETCD-*" "etcd-client=$ETCD-*" >&2) || return 1
    for deb in "$dir"/apt/*.deb; do dpkg-deb -x "$deb" "$dir" || return 1; done
    rm -rf "$dir/apt"
    touch "$dir/.complete"
  fi
  echo "$dir/usr"
}

lab() {
  local bin=$cache/lab-bin name kubernetes etcd
  mkdir -p "$bin"
  for name in kube-apiserver kube-controller-manager kube-scheduler kubectl etcd etcdctl etcdutl; do
    if [ -n "${KUBEBUILDER_ASSETS:-}" ] && [ -x "$KUBEBUILDER_ASSETS/$name" ]; then
      ln -sfn "$KUBEBUILDER_ASSETS/$name" "$bin/$name"
    elif [[ $name == kube* ]]; then
      kubernetes=$(conda_env "kubernetes-$KUBERNETES" \
        "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES")
      ln -sfn "$kubernetes/bin/$name" "$bin/$name"
    else
      [ -n "${etcd:-}" ] || etcd=$(debian_etcd) || etcd=$(conda_env etcd-3.4 etcd=3.4.16)
      ln -sfn "$etcd/bin/$name" "$bin/$name"
    fi
  done
  if [[ $("$bin/etcd" --version) == *"Version: 3.4."* ]]; then
    [ -z "${CI:-}" ] || die "etcd 3.5 could not be fetched, and CI does not accept 3.4"
    say "warning: using etcd 3.4, which hides that 3.5 accepts removals that lose quorum"
  fi
  echo "$bin"
}

sushy() {
  local dir=$cache/sushy-tools-$SUSHY-pyghmi-$PYGHMI
  if [ ! -e "$dir/.complete" ]; then
    say "fetching sushy-tools $SUSHY and pyghmi $PYGHMI"
    rm -rf "$dir"
    python3 -m venv "$dir" >&2
    timeout 600 "$dir/bin/pip" install --quiet "sushy-tools==$SUSHY" "pyghmi==$PYGHMI" >&2
    touch "$dir/.complete"
  fi
  echo "$dir/bin/sushy-emulator"
}

# unpack FOLDER PACKAGE...: Debian's packages, unpacked so that it needs no root.
unpack() {
  local dir=$1 deb
  shift
  say "fetching $*"
  mkdir -p "$dir/apt/lists/partial" "$dir/apt/cache"
  local apt=(timeout 600 apt-get -qq -o "Dir::State::Lists=$dir/apt/lists"
    -o "Dir::Cache=$dir/apt/cache" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2
  (cd "$dir/apt" && "${apt[@]}" download "$@" >&2)
  for deb in "$dir"/apt/*.deb; do dpkg-deb -x "$deb" "$dir"; done
  rm -rf "$dir/apt"
}

# wrap FOLDER PROGRAM FILE: a script that runs an unpacked program with its own libraries.
wrap() {
  printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$(echo "$1"/usr/lib/*-linux-gnu)" "$1/$2" >"$3"
  chmod +x "$3"
}

sshd() {
  local dir=$cache/openssh
  mkdir -p "$cache/lab-bin"
  command -v ssh >/dev/null || die "install OpenSSH's client"
  if [ -x /usr/sbin/sshd ]; then
    ln -sfn /usr/sbin/sshd "$cache/lab-bin/sshd"
  else
    if [ ! -e "$dir/.complete" ]; then
      command -v apt-get >/dev/null || die "install OpenSSH's server"
      unpack "$dir" openssh-server libwrap0
      wrap "$dir" usr/sbin/sshd "$dir/sshd"
      touch "$dir/.complete"
    fi
    ln -sfn "$dir/sshd" "$cache/lab-bin/sshd"
  fi
  # Only as root does sshd drop its privileges, and for that it needs these two.
  if [ "$(id -u)" = 0 ]; then
    mkdir -p /run/sshd
    id sshd >/dev/null 2>&1 || { say "making the system account sshd"; useradd --system --shell /usr/sbin/nologin sshd; }
  fi
}

# The system's own programs, or else Debian's.
ipmi() {
  local dir=$cache/ipmi name
  mkdir -p "$dir/bin" "$cache/lab-bin"
  if ! command -v ipmitool ipmi_sim | grep -c . | grep -qx 2 && [ ! -e "$dir/.complete" ]; then
    command -v apt-get >/dev/null || die "install ipmitool and OpenIPMI's ipmi_sim"
    unpack "$dir" ipmitool libfreeipmi17 openipmi libopenipmi0 libpopt0
    for name in ipmitool ipmi_sim; do wrap "$dir" "usr/bin/$name" "$dir/bin/$name"; done
    touch "$dir/.complete"
  elif [ ! -e "$dir/.complete" ]; then
    for name in ipmitool ipmi_sim; do ln -sfn "$(command -v "$name")" "$dir/bin/$name"; done
  fi
  ln -sfn "$dir/bin/ipmi_sim" "$cache/lab-bin/ipmi_sim"
  echo "$dir/bin"
}

# Neither Debian 12 nor conda-forge has it, so it is built against conda-forge's libraries.
installer() {
  local dir=$cache/coreos-installer-$INSTALLER libraries
  mkdir -p "$cache/lab-bin"
  if [ ! -e "$dir/.complete" ]; then
    libraries=$(conda_env installer-libraries pkg-config openssl=3 zstd)
    say "building coreos-installer $INSTALLER"
    rm -rf "$dir"
    PKG_CONFIG=$libraries/bin/pkg-config PKG_CONFIG_PATH=$libraries/lib/pkgconfig \
      OPENSSL_DIR=$libraries LZMA_API_STATIC=1 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 \
      CARGO_ENCODED_RUSTFLAGS="-Clink-arg=-Wl,-rpath,$libraries/lib" \
      timeout 1800 cargo install --quiet --locked --debug --root "$dir" --target-dir "$dir/target" \
      --version "$INSTALLER" coreos-installer >&2
    rm -rf "$dir/target"
    touch "$dir/.complete"
  fi
  ln -sfn "$dir/bin/coreos-installer" "$cache/lab-bin/coreos-installer"
  echo "$cache/lab-bin"
}

# The programs that read what the product writes.
peers() {
  local dir=$cache/peers name seaweedfs
  mkdir -p "$dir/bin"
  for name in promtool:prometheus age:age age-keygen:age; do
    if [ -x "$dir/bin/${name%:*}" ]; then
      continue
    elif ! command -v "${name%:*}" >/dev/null && [ ! -x "$dir/usr/bin/${name%:*}" ]; then
      command -v apt-get >/dev/null || die "install ${name%:*}"
      unpack "$dir" "${name#*:}"
    fi
    ln -sfn "$(PATH=$PATH:$dir/usr/bin command -v "${name%:*}")" "$dir/bin/${name%:*}"
  done
  seaweedfs=$(conda_env "seaweedfs-$SEAWEEDFS" "seaweedfs=$SEAWEEDFS")
  ln -sfn "$seaweedfs/bin/weed" "$dir/bin/weed"
  echo "$dir/bin"
}

case ${1:-} in
  protoc)
    dir=$(conda_env "protobuf-$PROTOBUF" "libprotobuf=$PROTOBUF")
    echo "$dir/bin/protoc"
    ;;
  lab) lab ;;
  sushy) sushy ;;
  ipmi) ipmi ;;
  ssh) sshd ;;
  installer) installer ;;
  peers) peers ;;
  deny)
    dir=$(conda_env "cargo-deny-$DENY" "cargo-deny=$DENY")
    echo "$dir/bin/cargo-deny"
    ;;
  linters)
    dir=$(conda_env "ruff-$RUFF-shellcheck-$SHELLCHECK" "ruff=$RUFF" "shellcheck=$SHELLCHECK")
    echo "$dir/bin"
    ;;
  rpm)
    rpmbuild=$(command -v rpmbuild) || rpmbuild=$(conda_env "rpm-$RPM" "rpm-tools=$RPM")/bin/rpmbuild
    dirname "$rpmbuild"
    ;;
  *) die "usage: tools.sh protoc|lab|sushy|ipmi|ssh|installer|peers|deny|linters|rpm" ;;
esac
