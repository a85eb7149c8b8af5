#!/bin/bash
# Process 1 of a lab host. It starts in new namespaces, gives them a root file system, and then stays as init.
# Of the machine's files the host sees /usr, under a layer that takes all writes, and the folders in $SHARED, read-only.
# $SYSTEM, unless it is empty, is a root file system to take /usr from instead.
set -euo pipefail
: "${NAME:?}" "${DIR:?}" "${LAB:?}" "${SHARED?}" "${CGROUPS:?}" "${CNI:?}" "${INIT:?}" "${SYSTEM?}"

mkdir -p "$DIR"/{upper,work,root}
mount --bind "$DIR/root" "$DIR/root"
cd "$DIR/root"
mkdir dev && mount -t tmpfs -o mode=755 dev dev # if /dev is not a mount point, systemd mounts the machine's /dev on it
mkdir -p dev/{pts,shm} etc lab/cni old opt proc root run sys tmp usr var/{lib,log,tmp}
chmod 1777 tmp var/tmp dev/shm
ln -s ../run var/run

mount -t overlay -o "lowerdir=$SYSTEM/usr,upperdir=$DIR/upper,workdir=$DIR/work" usr usr
[ ! -d usr/lib/modules ] || mount -t tmpfs modules usr/lib/modules # hide the modules, so that a host cannot load any into the machine's kernel
for name in bin sbin lib lib64; do
  if [ -L "$SYSTEM/$name" ]; then
    cp -P "$SYSTEM/$name" .
  elif [ -d "$SYSTEM/$name" ]; then
    mkdir "$name" && mount --bind -o ro "$SYSTEM/$name" "$name"
  fi
done
for name in alternatives ld.so.cache passwd group protocols services; do
  [ ! -e "$SYSTEM/etc/$name" ] || cp -a "$SYSTEM/etc/$name" etc/
done
cp -L "$SYSTEM/etc/os-release" etc/
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
echo '127.0.0.1 localhost' >etc/hosts
: >etc/resolv.conf
echo "$NAME" | tee etc/hostname >/proc/sys/kernel/hostname

cp -a /dev/{null,zero,full,random,urandom,tty,kmsg} dev/
[ ! -e /dev/net/tun ] || cp -a --parents /dev/net/tun .
ln -s /proc/self/fd dev/fd
for stream in 0:stdin 1:stdout 2:stderr; do ln -s "fd/${stream%:*}" "dev/${stream#*:}"; done
ln -s pts/ptmx dev/ptmx
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts

mount --bind -o ro "$CNI" lab/cni
while read -r path; do
  mkdir -p ".$path" && mount --bind -o ro "$path" ".$path"
done <<<"$SHARED"
mkdir -p ".$LAB" && mount --bind "$LAB" ".$LAB"

# Only the sysctls under net belong to a namespace. The others are read-only here,
# except for private copies of those that a kubelet must be able to write.
mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
  echo "$(<"/proc/sys/$key")" >"$DIR/${key##*/}"
  mount --bind "$DIR/${key##*/}" "proc/sys/$key"
done
head -n 1 /proc/swaps >lab/swaps && mount --bind lab/swaps proc/swaps

# sysfs cannot be written to, so the two folders that lead to the DMI values are replaced by ordinary ones.
mount -t sysfs -o ro sysfs sys
for path in class devices/virtual; do
  mkdir -p "$DIR/sys/$path"/{dmi,net}
  mount --bind "sys/$path/net" "$DIR/sys/$path/net"
  mount --rbind "$DIR/sys/$path" "sys/$path"
done
mkdir sys/devices/virtual/dmi/id
ln -s ../../devices/virtual/dmi/id sys/class/dmi/id

# Mounted from inside the cgroup namespace, each hierarchy has the host's own cgroup as its root.
if [ "$CGROUPS" = /sys/fs/cgroup ]; then
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  mkdir sys/fs/cgroup/init.scope && echo 0 >sys/fs/cgroup/init.scope/cgroup.procs
else
  mount -t tmpfs -o mode=755 cgroups sys/fs/cgroup
  while read -r path controllers; do
    mkdir ".$path"
    if [ -n "$controllers" ]; then
      mount -t cgroup -o "$controllers" cgroup ".$path"
    else
      mount -t cgroup2 cgroup2 ".$path"
    fi
  done <<<"$CGROUPS"
fi

pivot_root . old
umount --lazy /old
mount --make-rshared /
touch /lab/ready

if [ "$INIT" = systemd ]; then
  # Only the host's own units are loaded: the distribution's would set up hardware that is not the host's.
  exec env -i container=lab SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/systemd/system:/run/systemd/transient \
    /lib/systemd/systemd --system --unit=multi-user.target
fi
while :; do sleep infinity; done # the shell reaps orphans as it waits
