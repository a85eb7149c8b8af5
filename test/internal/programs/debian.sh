#!/bin/bash
# Builds a plain Debian 12 server in the folder $1: its files in root/, and the same as a virtual machine's disk.
set -euo pipefail
cd "$1"

mmdebstrap --quiet --mode=unshare --variant=apt --components=main \
  --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
  --include=linux-image-cloud-amd64,systemd-sysv,systemd-resolved,dbus,udev,kmod,apparmor,e2fsprogs,procps,iproute2 \
  --include=cloud-init,ca-certificates,curl,openssh-server,sudo,nftables,ipset \
  bookworm root

write() { install -D -m 644 /dev/stdin "root/$1"; }

# Tests read the firewall with these two. They are off the PATH, since a join must not count on them.
mkdir root/usr/lib/lab
mv root/usr/sbin/{nft,ipset} root/usr/lib/lab/

# Every other data source would ask a metadata address. systemd-networkd is the DHCP client.
rm -f root/etc/cloud/cloud.cfg.d/90_dpkg.cfg
write etc/cloud/cloud.cfg.d/90-lab.cfg <<'END'
datasource_list: [NoCloud]
network: {config: disabled}
END
write etc/systemd/network/80-dhcp.network <<'END'
[Match]
Driver=virtio_net
[Network]
DHCP=ipv4
END
systemctl --quiet --root=root enable systemd-networkd systemd-resolved
# These would write to the disk at times of their own, while a test compares its files.
systemctl --quiet --root=root mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer

write etc/fstab <<<'/dev/vda / ext4 defaults 0 1'
write etc/hosts <<<'127.0.0.1 localhost'
write etc/hostname <<<localhost
ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
rm root/etc/ssh/ssh_host_*

cp root/boot/vmlinuz-* kernel
mv root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d root disk 8G
