if [ ! -e /root/.ssh/id_ed25519 ]; then
    # The default key exchange takes seconds to emulate.
    printf 'KexAlgorithms curve25519-sha256\nHostKeyAlgorithms ssh-ed25519\n' > /etc/ssh/ssh_config.d/guest.conf
    echo 'HostKey /etc/ssh/ssh_host_ed25519_key' > /etc/ssh/sshd_config.d/guest.conf
    echo "head,login $(cat /etc/ssh/ssh_host_ed25519_key.pub)" > /etc/ssh/ssh_known_hosts
    sed -i /pam_motd/d /etc/pam.d/sshd
    mkdir -p /root/.ssh
    ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
    cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
    for user in alice bob carol; do
        cp -r /root/.ssh /home/$user/
        chown -R $user: /home/$user/.ssh
    done
fi
systemctl start ssh
