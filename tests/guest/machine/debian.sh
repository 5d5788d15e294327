#!/bin/sh
# Builds Debian 12 in the folder $1: its files in tree/, the same as root.img, and vmlinuz.
set -e
cd "$1"
# Installing the kernel's package would build an initramfs, which is slow and not needed.
mmdebstrap --mode=root --variant=apt --dpkgopt=force-unsafe-io --skip=cleanup/apt/lists \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --aptopt='Acquire::Languages "none"' \
    --include=systemd,systemd-sysv,dbus,libpam-systemd,kmod,procps,iproute2,e2fsprogs \
    --include=python3,munge,openssh-server,nfs-kernel-server \
    --customize-hook='mkdir kernel && cd kernel && export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG &&
        apt-get download $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/ *Depends: //p")' \
    bookworm "$PWD/tree"
dpkg -x kernel/*.deb kernel
mv kernel/boot/vmlinuz-* vmlinuz
mv kernel/boot/config-* config
mv kernel/lib/modules tree/usr/lib/
rm -r kernel tree/var/lib/apt/lists

chroot tree sh -e <<'END'
depmod "$(ls /usr/lib/modules)"
for user in alice bob carol; do useradd -m -s /bin/bash $user; done
echo head > /etc/hostname
: > /etc/resolv.conf
: > /etc/fstab
echo 0123456789abcdef0123456789abcdef > /etc/machine-id
mkdir /opt/pbspy

# Whatever changes often is on the second disk.
cat > /etc/systemd/system/guest-boot.service <<UNIT
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -ec 'mount -o noatime /dev/nvme0n2 /opt/pbspy; exec sh -e /opt/pbspy/guest/boot.sh'
StandardOutput=journal+console
[Install]
WantedBy=sysinit.target
UNIT
cat > /etc/systemd/system/guest-agent.service <<UNIT
[Service]
ExecStart=/opt/pbspy/bin/python /opt/pbspy/guest/agent.py
Restart=always
KillMode=process
OOMPolicy=continue
TasksMax=infinity
StandardError=journal+console
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable guest-boot guest-agent
systemctl disable ssh nfs-server nfs-client.target rpcbind rpcbind.socket nfs-blkmap e2scrub_reap
systemctl mask getty.target timers.target systemd-sysusers systemd-journal-catalog-update ldconfig \
    systemd-random-seed systemd-update-utmp systemd-update-utmp-runlevel systemd-pstore systemd-firstboot \
    systemd-binfmt systemd-modules-load kmod-static-nodes systemd-repart modprobe@.service \
    dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount
END
mke2fs -q -t ext4 -E lazy_itable_init=0 -d tree root.img 4G
