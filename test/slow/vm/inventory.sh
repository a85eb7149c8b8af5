#!/bin/bash
# Lists all that a join could leave on the VM, one thing a line, each after its kind. $1 is the folder of nft and ipset.
set -euo pipefail
shopt -s nullglob

# systemd and cloud-init start and stop their own services, and cloud-init rewrites its sudoers for each instance.
the_systems='^(unit|cgroup|process): (.*/)?(systemd|cloud)-|/run/machine-id|/etc/sudoers.d/90-cloud-init-users'
# Any other program may be using these by now, and none outlasts a boot. The lab's CNI keeps its leases in /run/lab-ipam.
shared_files='file: .* /run/(netns|xtables.lock|lab-ipam.*) '
empty_tables='rule: (table ip6? (filter|nat|mangle) [{]|chain (INPUT|FORWARD|OUTPUT|PREROUTING|POSTROUTING) [{]|type .* policy accept;|[}]|)'
list() { sed -E "s/^[[:space:]]*/$1: /; \\#$the_systems#d; s#^($shared_files|$empty_tables)\$#shared: &#"; }

# What is pruned belongs to the system itself, and changes with each boot.
{
  find / /run -xdev \( -path /var/lib/cloud -o -path '/var/log/cloud-init*' -o -path /var/log/journal -o -name 'systemd-private-*' \
    -o -path /run/cloud-init -o -path /run/log -o -path /run/udev -o -path '/run/systemd/*' \) -prune -o -printf '%y %m %u %p %l\n'
  find /run/systemd -path '/run/systemd/system/*' -o -path '/run/systemd/transient/*'
} | list file
find /etc /opt /root /usr/local -type f -exec cksum {} + | list content

{
  systemctl list-unit-files --no-legend
  systemctl list-units --no-legend --plain --type=service,slice,scope,socket,timer,path,swap | cut -d ' ' -f 1
} | tr -s ' ' | list unit
ps -o comm= --ppid 1 | list process
findmnt --raw --noheadings --output TARGET | list mount
find /sys/fs/cgroup -mindepth 1 -type d -not -name '*.mount' | list cgroup

"$1/nft" --stateless list ruleset | list rule
for tables in /proc/net/ip*_tables_names; do list legacy-table <"$tables"; done
"$1/ipset" list -name | list ipset
if [ -e /proc/net/ip_vs ]; then tail -n +4 /proc/net/ip_vs | list ipvs; fi
ip -brief link | cut -d ' ' -f 1 | list link
ip netns list | list netns
ip -4 route show table all | { grep -v ' dev e' || true; } | list route
sysctl net.ipv4.ip_forward net.ipv4.conf.all.route_localnet vm.overcommit_memory kernel.panic | list sysctl
