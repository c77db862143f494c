mount.fuse.yolofs(8)

# NAME

mount.fuse.yolofs, umount.fuse.yolofs - mount yolofs from fstab, or as a systemd service

# SYNOPSIS

*mount -t fuse.yolofs* [*-o* _OPTION_,...] _SOURCE_ _MOUNTPOINT_++
*umount* _MOUNTPOINT_++
*systemctl enable --now yolofs@*_NAME_

# DESCRIPTION

*mount*(8) runs this helper for the type *fuse.yolofs*. It starts *yolofs*(8)
through *mount.fuse3*(8), which adds *suid* and *dev* unless they are turned
off. In fstab, add *nofail*, and *x-systemd.before=* with each service that
starts guests or containers.

A *remount*, which is how systemd reloads a mount unit, sets and clears the
kernel's flags, such as *ro* and *noexec*. The daemon's own options do not change.

*umount*(8) runs *umount.fuse.yolofs*, which unmounts and then waits up to a minute
for the daemon to end. So the source's filesystem can be unmounted next. It waits
only a second if a bind mount, a container or another mount namespace still has
the mount. The kernel itself never waits for a FUSE daemon: after *fusermount3 -u* or
*umount*(2), the source stays busy for a moment.

If yolofs is not installed, the helper binds _SOURCE_ at _MOUNTPOINT_ instead.
The Debian package leaves it behind for that, as long as anything refers to it.

# THE SERVICE

*yolofs@*_NAME_*.service* mounts before libvirt, nova-compute, Docker,
containerd, Podman and the kubelet start. It reads three variables from
_/etc/yolofs/NAME.conf_. The names *libvirt*, *nova*, *docker*, *containerd* and
*podman* have defaults, and need no such file. Write *NAME=VALUE*, with absolute
paths, and each comment on a line of its own.

*SOURCE*
	The directory of the images, or the engine's data directory.

*MOUNTPOINT*
	It is made if it is missing. The default is *SOURCE* itself. Backups that stay
	on one filesystem, such as *rsync -x*, then skip that directory unless it is
	named.

*OPTIONS*
	Those of *yolofs*(8), with commas between them.

*reload* runs *yoloctl upgrade*. *stop* unmounts, and never kills the daemon: a
mount that is in use keeps serving, and a *start* or *restart* adopts it with its
old options. If the keeper and the worker both die, the service mounts again.

# EXAMPLE

```
/srv/base /srv/base fuse.yolofs allow_other,learn,nofail,x-systemd.before=libvirtd.service 0 0
```

# SEE ALSO

*yolofs*(8), *yoloctl*(1), *fstab*(5), *systemd.mount*(5)
