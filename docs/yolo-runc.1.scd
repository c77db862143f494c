yolo-runc(1)

# NAME

yolo-runc, yolo-remount - start containers with their layers on yolofs

# SYNOPSIS

*yolo-runc* [_OPTION_...] _RUNTIME_ARGUMENT_...++
*yolo-remount* [*--timeout* _SECONDS_] [*--xino* *on*|*off*] _OVERLAY_|*--bundle* _DIRECTORY_

# DESCRIPTION

*yolo-runc* is an OCI runtime that passes every command on to *runc*(8). Before
*create* and *run* it does what *yolo-remount* does, to the container's root, if the
yolofs mount that holds its layers has *layers=fuse*. With *layers=native*, the
default, containers are served without it, and it leaves the overlay as it is.

*yolo-remount* finds the mount of *yolofs*(8) whose source holds an overlay's
lowerdirs. That mount must be root's, and have *allow_other*; its *layers* option
does not matter. It then replaces
the overlay by one with the same upperdir, options, flags and propagation, whose
lowerdirs are seen through yolofs. Docker's -init layer, and layers outside the
source, stay as they are. The mount table shows the new lowerdirs as *fd/*_N_.

An engine may keep the overlay across a restart. *yolo-remount* then remounts it
again, unless it is in use. If yolofs has failed, the overlay is put back on its
native lowerdirs, whose names are kept in _/run/yolo-remount_.

# OPTIONS

These go before the runtime's subcommand, and are not passed on. *yolo-remount*
has the last two as *--timeout* and *--xino*.

*--yolo-runtime* _PROGRAM_
	The runtime to wrap. The default is _NAME_ if the program was started through
	a link named *yolo-*_NAME_, and otherwise runc. A name is looked for on PATH
	and then in the usual directories.

*--yolo-timeout* _SECONDS_
	How long each of three steps may wait for yolofs: asking it, opening the
	layers, and mounting. The default is 2.

*--yolo-xino* *on*|*off*
	With *on*, the default, all files have one device number and keep their inode
	number when they are copied up, as they do without yolofs. But the layers'
	inode numbers are 2^63 or more, which is too much for a 32-bit program without
	large file support. They are 2,048 apart, to stay distinct as doubles. Also,
	overlayfs marks new directories as opaque, which shows in a committed layer.
	With *off* the numbers stay small; files then have another device number than
	directories, and get a new inode number when they are copied up.

# WHEN YOLOFS IS BYPASSED

The container starts on its native overlay if

- no suitable yolofs is mounted, or it is dead, in bypass or does not answer;
- the root is not an overlayfs mount, or the engine is rootless;
- the overlay is in use, has a mount inside it, is mounted elsewhere too, or
  comes from another mount namespace;
- it has *index=on*, *nfs_export=on*, *verity*, data-only layers or idmapped
  mounts;
- a directory that the mount table names is gone or ambiguous, or has been
  replaced. A replacement is noticed only if the names at its top differ from
  those in the overlay's root;
- the new mount fails. The native one is then mounted again. If that fails too,
  or the remounting process is killed halfway, the start fails.

The reason goes to syslog and, as a warning, to the file of the runtime's
*--log*; never to the container's output. *yoloctl status* counts served and
bypassed starts, and shows the last reason that reached the daemon.

Once its overlay is served, a container depends on yolofs. It waits while the
daemon is stopped, and gets errors if both keeper and worker are killed.

# EXIT STATUS

That of the runtime; 1 if it cannot be run, and 2 for a wrong option.
*yolo-remount* exits with 0 if the overlay is served, and otherwise prints the
reason and exits with 1, or with 3 if the overlay is left unmounted.

# EXAMPLE

```
yolofs /var/lib/docker /run/yolo/docker -o allow_other,layers=fuse
dockerd --add-runtime yolo=/usr/bin/yolo-runc &
yoloctl capture /run/yolo/docker redis --until-output 'Ready to accept' -- \\
    docker run --rm --init --runtime yolo redis
```

# SEE ALSO

*yolofs*(8), *yoloctl*(1), *runc*(8)
