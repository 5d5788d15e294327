if mountpoint -q /nfs; then exit; fi
if ! id dana; then
    mkdir -p /srv/home /nfs
    useradd -m -d /srv/home/dana -s /bin/bash dana
    chmod 700 /srv/home/dana
    usermod -d /nfs/dana dana
    echo '/srv/home 127.0.0.1(rw,root_squash,no_subtree_check,fsid=0)' > /etc/exports
    printf '[nfsd]\nvers3=n\nthreads=2\ngrace-time=10\nlease-time=10\n' > /etc/nfs.conf
fi
systemctl start nfs-server
mount -t nfs4 127.0.0.1:/ /nfs
