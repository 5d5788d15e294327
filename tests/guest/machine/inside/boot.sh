# Runs early in each boot of the guest, which has no udev.
rm -f /usr/lib/systemd/system-generators/*
modprobe -a virtio_pci virtio_console
printf '127.0.0.1 localhost\n10.99.0.1 head\n10.99.0.2 login\n' > /etc/hosts
ip addr add 10.99.0.1/32 dev lo
ip addr add 10.99.0.2/32 dev lo
