# Sets up cgroups, two users and cede. Busybox runs this as the first process, with the test's files under /node.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
/usr/bin/busybox --install -s /usr/bin

mkdir -p /proc /sys /run /shared /usr/local/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
# With the options that systemd gives it.
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup
mount -t 9p -o trans=virtio,version=9p2000.L,ro,msize=512000 shared /shared
ip link set lo up
printf '%s\n' root:x:0:0::/:/bin/sh guest:x:1000:1000::/:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: guest:x:1000: >/etc/group
mkdir -m 1777 /work
cd /work

# cede comes with the libraries that it was built for, which may be newer than the image's.
cp /shared/cede /usr/local/bin
chmod 755 /usr/local/bin/cede
(cd /node/libraries && find . -type f) | while read -r library; do
    mkdir -p "/${library%/*}"
    cp -f "/node/libraries/$library" "/$library"
done

sh /node/scripts.sh 50000
