#!/bin/bash
# The live system runs this before coreos-installer, and again after it. If it fails before,
# nothing is written. The run puts its settings in place of the next line.
stage='' url='' image='' uuids='' device=''
set -uo pipefail

uuid=$(cat /sys/class/dmi/id/product_uuid)
boot=$(cat /proc/sys/kernel/random/boot_id)

# Tells the run what this server is, and prints the run's answer.
report() {
  local disks addresses memory
  disks=$(lsblk --json --bytes --output NAME,TYPE,SIZE,SERIAL,WWN,MODEL,VENDOR,HCTL,ROTA,TRAN,MOUNTPOINT,LABEL,FSTYPE)
  addresses=$(ip -json address show)
  read -r _ memory _ <<<"$(cat /proc/meminfo)"
  printf '{"stage":"%s","image":"%s","uuid":"%s","boot":"%s","device":"%s","architecture":"%s","cpus":"%s","memory":"%s","disks":%s,"addresses":%s}' \
    "$stage" "$image" "$uuid" "$boot" "$(readlink -e "$device")" "$(uname -m)" "$(nproc --all)" "$memory" "${disks:-null}" "${addresses:-null}" |
    curl --silent --show-error --fail --globoff --noproxy '*' --max-time 10 --data-binary @- "$url"
}

refuse() {
  stage=refused
  # The network may take a moment to come up.
  for _ in {1..30}; do
    report >/dev/null && break
    sleep 1
  done
  echo "replace-node: $1 Nothing was written." >&2
  exit 1
}

if [ "$stage" = written ]; then
  systemctl is-failed --quiet coreos-installer.service 2>/dev/null && exit 1
  # The run ejects the ISO and restarts the server. A restart from here could boot the ISO again.
  while true; do
    report >/dev/null
    sleep 1
  done
fi

if [ -z "$uuid" ] || [[ " $uuids " != *" ${uuid,,} "* ]]; then
  refuse "This ISO is for another server than $uuid."
fi

# The run takes the disks and addresses of a report as complete, so wait until they are.
udevadm settle 2>/dev/null
nm-online --wait-for-startup --quiet --timeout 90 2>/dev/null
before=''
for _ in {1..12}; do
  now=$(ip -json address show | grep -o '"local": *"[^"]*"')
  [ "$now" = "$before" ] && break
  before=$now
  sleep 4
done

while true; do
  read -r answer disk serial <<<"$(report)"
  [ "$answer" = go ] && break
  sleep 1
done

# udev has no name for a disk that is known by its serial number alone.
[[ $device == /run/* ]] && ln -s -f -T "$disk" "$device"
[ "$(readlink -e "$device")" = "$disk" ] || refuse "$device is not $disk."
read -r own <<<"$(lsblk --nodeps --noheadings --output SERIAL "$disk")"
[ "$own" = "$serial" ] || refuse "$disk has the serial number '$own', and not '$serial'."
echo "replace-node: installing to $disk."
