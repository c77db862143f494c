yoloctl(1)

# NAME

yoloctl - record boot images and control yolofs mounts

# SYNOPSIS

*yoloctl capture* _MOUNTPOINT_ _NAME_ [_OPTION_...] [*--* _COMMAND_...]++
*yoloctl capture* _MOUNTPOINT_ _NAME_ *--domain* _NAME_|_XML_ [_OPTION_...]++
*yoloctl capture* _MOUNTPOINT_ _NAME_ *--disk* _FILE_ [_OPTION_...] [*--* _QEMU-OPTION_...]++
*yoloctl build* _SOURCE_ *-o* _FILE_ *--trace* _FILE_|*--blkparse* _FILE_|*--resident*++
*yoloctl merge* *-o* _FILE_ _IMAGE_...++
*yoloctl push* [_OPTION_...] {_MOUNTPOINT_ _NAME_ | _FILE_} _DESTINATION_++
*yoloctl pull* [_OPTION_...] _MOUNTPOINT_ _ORIGIN_ [_NAME_]++
*yoloctl follow* [_OPTION_...] _MOUNTPOINT_ *containerd*|*docker*|*podman* _REGISTRY_...++
*yoloctl slim* _BOOT_IMAGE_... *--from* _IMAGE_ *--to* _IMAGE_ [_OPTION_...] [*--* _CHECK_...]++
*yoloctl load* _MOUNTPOINT_ [_NAME_...]++
*yoloctl unload*|*remove* _MOUNTPOINT_ _NAME_...++
*yoloctl release* _MOUNTPOINT_ [*--domain* _DOMAIN_|*--qmp* _SOCKET_]...++
*yoloctl status* [*--json*]++
*yoloctl status* [*--json*|*--prometheus* [*--files*]|*--every* _SECONDS_] _MOUNTPOINT_++
*yoloctl upgrade* _MOUNTPOINT_|*--all*++
*yoloctl doctor* [*--json*]++
*yoloctl bypass* _MOUNTPOINT_ *on*|*off*++
*yoloctl binaries* [*--pin*] _ENGINE_|_PROGRAM_...++
*yoloctl inspect* [*--json*] {_MOUNTPOINT_ _NAME_ | _FILE_}++
*yoloctl verify* {_MOUNTPOINT_ _NAME_ | _FILE_}++
*yoloctl trace* [*--times*] {_MOUNTPOINT_ _NAME_ | [*--text*] _FILE_}

# DESCRIPTION

A boot image is a file that holds the blocks which one boot reads. A *yolofs*(8)
mount shows a directory, its source, and serves those blocks from RAM. It keeps
its boot images in another directory, its store. *yoloctl* makes boot images,
moves them between hosts, and controls the mounts.

Only root and a mount's owner can control the mount. A _NAME_ is that of a boot
image in the mount's store: up to 200 bytes of text, with no slash and no leading
dot. A final .yolo is dropped.

# CAPTURE

*capture* records which blocks are read through the mount, by any process and
whatever the caches hold. It then reads them from the source, writes
_STORE/NAME.yolo_ and serves it. The store needs room for the blocks,
uncompressed, while this runs.

It also records each container that starts on the source's layers meanwhile.
Under *layers=native* that is inferred from the kernel's caches, and can be up to
twice what was read. An overlay with *index=on* cannot be recorded.

The capture ends when _COMMAND_ exits, unless *--until-output*, *--until-port* or
*--for* says when. Ctrl-C ends it at any time. In those four cases *capture*
stops recording, and then stops _COMMAND_ and every process in its session: with
SIGTERM, and after ten seconds with SIGKILL and a warning. With *--domain* it
gives libvirt five minutes.

The new boot image replaces any earlier one of that name, and the last line of
output says so. On a terminal, *capture* also says so before it begins.

*--until-output* _REGEX_
	End on a line of the command's stdout or stderr that matches this PCRE
	pattern. A prompt with no newline counts.

*--until-port* _HOST:PORT_
	End when a TCP connection succeeds. QEMU's hostfwd accepts before its guest
	is up, so if the command runs QEMU and the host is a loopback address, the
	port also has to send something: a greeting, or a reply to an HTTP request.
	Docker's and Podman's port proxies accept early too, so while one of them runs,
	the connection has to send something or to stay open for 1.5 seconds.

*--for* _SECONDS_
	End after this time.

*--timeout* _SECONDS_
	Fail if the line or the port has not come by then. The default is 600.

*--path* _PATH_
	Record only this file or directory. It may be repeated. A relative path is
	tried under the mountpoint first.

*--append*
	Add this boot's blocks to the image instead of replacing it.

*--until-port* and *--for* need no command. They also continue after a command
that exits with 0, such as *virsh start*.

After Ctrl-C (SIGINT), what was read so far is saved, and the exit status is 0.
A second Ctrl-C, SIGTERM, SIGHUP or SIGQUIT abandons the capture, unless the
command has already stopped and the saving has begun.

Nothing is saved, and an earlier image of the name stays, if the capture is
abandoned, if the command fails or exits before the line comes, or if nothing was
read.

The command runs in a session of its own, so it gets no SIGINT from the terminal
and cannot prompt on _/dev/tty_. A command that puts the terminal in raw mode,
such as *qemu -nographic* or *docker run -it*, takes Ctrl-C as input. Send
*yoloctl* SIGINT with *kill*(1) instead.

While a root daemon captures, the mount's readahead is off, so the image holds
only what was read. A file that is opened meanwhile stays without readahead
until it is closed. Under an ordinary user's daemon, images of buffered readers
include the readahead.

# CAPTURING A GUEST

With *--domain* or *--disk*, *capture* boots a throwaway guest in place of a
command, and prints its serial console. Give *--until-output* or *--for*. The
disks are not changed. Those of them and of their backing files that lie in the
source are read through the mount, and only they are recorded. A disk that a
guest is writing is refused.

A disk's header can name other files: a backing file, a QCOW2 data file or a VMDK
extent. Whoever made the disk chose those names, so one that leads out of the
source is refused, unless *--allow* or the domain's XML names that file too.

*--domain* _NAME_|_XML_
	Boot a copy of a libvirt domain that is shut off, or of an XML file, with
	no host devices. Its overlays are in _$TMPDIR_, or _/var/tmp_. The mount
	needs *allow_other*.

*--connect* _URI_
	The hypervisor, which must be local. The default is that of *virsh*(1).

*--disk* _FILE_
	Boot this disk under QEMU, over virtio and with 2 GiB of RAM. Words after
	*--* are further options for QEMU.

*--format* _FORMAT_
	The disk's format. Without it, a name that ends in .raw means raw, and any other
	disk is probed. A VMDK image needs this option.

*--allow* _PATH_
	Let headers name this file, or any beneath this directory. It may be repeated.

*--qemu* _PROGRAM_
	The default is *qemu-system-x86_64*.

*--kvm*
	Run the disk under KVM instead of emulating it.

*--network*
	Keep the domain's interfaces, or give the disk QEMU's user network. Without
	it the guest has no network device.

# BUILD

*build* makes a boot image of files in the directory _SOURCE_, with no mount and
no boot. Write it into a mount's store and run *load* to serve it. A line that
reads a file which the source lacks is an error; blocks past a file's end are
left out, with a message. A trace _FILE_ of *-* is
standard input; it must fit in memory.

*-o*, *--output* _FILE_
	The boot image to write or replace. .yolo is added if it is missing.

*--trace* _FILE_
	Lines of offset, length and path, as *trace* prints them; see *yolo*(5).
	Tabs, spaces, commas or semicolons may separate them. A header, comments,
	blank lines and CRLF are accepted.

*--blkparse* _FILE_
	The default output of *blkparse*(1), for the source's filesystem or for the
	disk whose partition that is. Its queued, issued and completed reads are
	mapped to files with FIEMAP, so the files must not have moved since. The
	filesystem must lie directly on the device, as ext4 and XFS do and Btrfs
	does not; on LVM or RAID, trace the volume. Reads that the page cache
	answered, and reads of holes, are not in such a trace.

*--device* _MAJOR,MINOR_, *--start-sector* _SECTOR_
	The device's number in the trace, and where the filesystem begins on it.
	Both default to what the kernel says of the source now.

*--resident*
	The pages that are in the page cache, as *vmtouch*(8) shows them, in order
	of name and offset. Evict the files, boot once with a cache mode other than
	none, then build. The image includes the kernel's readahead.

*--path* _PATH_
	With *--blkparse* or *--resident*, take only this file or directory. It may
	be repeated. Mounts inside the source are never entered.

A mount in place hides the source. To reach it, bind its parent directory
elsewhere with *mount --bind*, which leaves out the mounts inside.

```
blktrace -d /dev/sda -w 60 -o - | blkparse -i - > boot.txt
yoloctl build /srv/base -o debian.yolo --blkparse boot.txt
```

# MERGE

*merge* writes one boot image with the files, blocks and layers of all the
given ones, and stores equal blocks once. It needs no source, and changes no
input, unless *-o* names one. Remove the inputs from the store afterwards. A
merged image is loaded and evicted as a whole. It holds at most 16 GiB of
recorded blocks, counting duplicates.

Ten variants of a Debian boot, each with 2% of its blocks replaced by random
bytes, merge into 1.20 times the blocks of one. Since random bytes do not
compress, that is 1.31 times the size on disk.

If two images give one path different sizes, or one block different bytes,
*merge* names the path and both images, and writes nothing.

# PUSH AND PULL

*push* checks a boot image and sends it. *pull* fetches one, checks every byte,
puts it in the mount's store in place of any of that name, and loads it. A
failure before the load leaves the store as it was. A _DESTINATION_ or _ORIGIN_
is one of:

*docker://*_REGISTRY_/_NAME_:_TAG_, *oci:*_DIRECTORY_:_TAG_
	An OCI registry or layout, by way of *skopeo*(1), with its logins,
	certificates and policy. *oci-archive:* and *dir:* work too. The image keeps
	the name that it was pushed with, unless _NAME_ is given. It passes through
	_$TMPDIR_, or _/var/tmp_. *push* replaces only a boot image, and replaces an
	*oci-archive:* whole.

_DIRECTORY_
	A directory of _NAME_.yolo files, which must exist. Without a _NAME_, *pull*
	takes them all, and goes on past those that fail.

_FILE_.yolo
	That file.

A name that begins with *learnt-* is pulled as one that begins with *pulled-*.

*--store*
	Take a store's directory in place of _MOUNTPOINT_. Nothing is loaded.

*--authfile* _FILE_
	The logins to use, as *skopeo login* writes them.

*--cert-dir* _DIRECTORY_
	The registry's certificates (.crt) and the client's (.cert and .key).

*--insecure*
	Allow plain HTTP, and certificates that cannot be verified.

*--timeout* _SECONDS_
	Fail if skopeo has not finished by then. The default is 600.

## Container images

*push* refuses to replace a tag that holds anything but a boot image.

*push --attach*
	_DESTINATION_ is a container image in a registry. The boot image becomes one of
	its referrers, in place of any of that name and architecture.

*pull --attached*
	_ORIGIN_ is such an image. Fetch the boot images that are attached to it for this
	architecture, or the one called _NAME_.

*follow* runs until it gets SIGINT or SIGTERM. It fetches and loads the boot images
that are attached to each of the engine's images from a _REGISTRY_, which may end in
a path. It removes the boot images whose names begin with *attached-* when their
image has gone. It asks the engine with *ctr*, *docker* or *podman*, so
_$CONTAINERD_ADDRESS_ and _$DOCKER_HOST_ apply. It takes the options for skopeo above.

## Streaming

*push --disk-url* _URL_
	Add to the pushed image where its disk can be fetched, over HTTP or HTTPS, and
	the digests of the disk's chunks. This reads the whole disk, and fails if that
	differs from what was recorded.

*push --disk* _FILE_
	The disk that the URL serves. It is needed without a mount, and for an image of
	several files.

*pull --stream* _PATH_
	Also show that disk at _PATH_, relative to the mount, before any of it has
	arrived. It is fetched once it is opened, and moves into the source when it is
	whole. Repeating the command gives a stream of the same disk a new URL and new
	credentials. If the source has a file of that name and size, nothing is streamed.

*pull --header-file* _FILE_
	HTTP headers for the disk's server, one a line, such as "X-Auth-Token: ...".
	Blank lines and those that begin with # are skipped. At most 64 KiB.

*pull --ca-file* _FILE_
	The authorities to trust for the disk's server, in PEM form, instead of the
	system's.

*status --json* lists the *streams*. Each has its *path*, its *url* without any
query, its *size*, its *data_bytes* outside holes, the *fetched_bytes* of those, and
a *state*: *unopened*, *filling*, *failing* with a *reason*, *deleted* while it is
still open, or for ten minutes *complete*. *stream_waits* counts the requests that
wait for any of them. The metrics that begin with *yolofs\_stream\_* give the same.

# SLIM

*slim* writes a container image of only the files that the starts in the given
boot image files touched, with what those files need, and prints what that saves.
The slim image breaks on any path that no capture took. *slim* refuses a capture
of another image. It needs room for the original, compressed and unpacked, in
_$TMPDIR_, or _/var/tmp_.

*--from* _IMAGE_, *--to* _IMAGE_
	The original and the slim image, as *skopeo*(1) names them. _$DOCKER_HOST_
	chooses the daemon for *docker-daemon:*.

*--keep* _PATTERN_
	Also keep what this absolute path matches, with the wildcards of *glob*(7). A
	directory is kept whole. It may be repeated, and each must match something.

*--* _CHECK_...
	Afterwards run this command twice, with the word *{}* replaced by each image's
	name, less any *docker://*, *docker-daemon:* or *containers-storage:*. Fail
	unless both runs succeed and print the same on standard output. With no
	_BOOT_IMAGE_, only check.

*--authfile*, *--cert-dir*, *--insecure* and *--timeout* are as for *push*. The time
limit also applies to each run of the check.

# RELEASE

*release* moves running guests from the mount onto the source's own files. They
then read and write at native speed, and no longer depend on the daemon. A guest
notices only a short pause; its locks, block options and node names stay. Only
root can run this. With no option, it releases all of libvirt's guests that use
the mount.

*--domain* _DOMAIN_
	Release this running domain of qemu:///system. libvirt then marks it as tainted
	by _custom-monitor_.

*--qmp* _SOCKET_
	Release the QEMU that listens on this QMP socket. No other client may be
	connected to it.

*--for-worker* _PID_
	The daemon gives this under its option *release*. The command then ends a second
	after that worker does, so that it cannot delay the daemon's restart.

A guest is left for later, unchanged, during a block job or a migration, and while
one of its files is not the source's: one that is still being streamed, or that
has been deleted or replaced. The exit status is 1 unless every guest has left the
mount. A guest that holds it in another way, such as by a mapped memory file, has
its disks moved, and the message names what remains. A guest is refused, unchanged,
if it writes to a raw disk whose size is not a multiple of the alignment that
QEMU would choose for O_DIRECT, which is at most one page.

*release* also rescues guests from a mount whose daemon has died, even after that
mount has been removed or replaced. A removed mount that was not in place has to
be mounted again first. It refuses a disk that another guest has taken in the
meantime, and QEMU refuses one whose last writes it cannot flush.

If yoloctl is interrupted or killed, a child process finishes the guest that it
had begun. If that child is killed too, one disk may be left with cache.direct
inverted, and one file with a bind mount over it. The next *release* undoes both,
from its notes in _/run/yolofs-release_.

# OTHER USERS' STORES

Only its owner and root can read a boot image. So *build*, *merge*, *push* and
*pull* do not write into the store of another ordinary user, whose daemon could
not read the file; run them as that user. A store belongs to the owner of its
_.state_. For *pull --store*, one without _.state_ belongs to the owner of the
directory.

When root runs them, a symbolic link in another user's directory is followed only
to a boot image or a directory of that user.

# OTHER COMMANDS

*load*, *unload*, *remove* and *bypass* say what they did on standard output.
Those lines are for people. Warnings and errors go to standard error.

*load*
	Rescan the store, and return when the named images, or all, are in RAM and
	compared with the source. It fails if one is missing, damaged or too large
	for *ram_max*. An image that differs from the source is only reported. The
	metadata of layers is read again, so edits inside them show. The source is
	searched for the images' files and layers, under any name.

*unload*
	Take images out of RAM until the next *load* or mount.

*remove*
	Take images out of RAM and delete them from the store. Like *unload*, it goes
	on past a name that fails, and then exits with 1.

*status*
	List the mounts, or show one mount and its images; see below. With *--every*
	_SECONDS_, print a line of the Unix time, *hit_bytes*, *prefill_bytes* and
	*miss_bytes* at that interval, until it is interrupted or the mount has gone.

*upgrade*
	Hand the mount to the binary that is now at the path yolofs was started
	from. Open files stay open. If that binary cannot take over, the running one
	keeps serving. *--all* does so for each mount of this user, or for root of
	every user, and fails at the end if any refused.

*doctor*
	Check the kernel and its FUSE timeouts, libfuse, memory locking, *allow_other*,
	each mount with its store and images, other mount namespaces, fstab and Nova.
	Check that a mount holds the layers of Docker, containerd and Podman, and name
	the containers and processes whose mount has died. Name libvirt's domains that
	cannot benefit from a mount, and say why. It changes nothing. Each finding is *ok*,
	a *note* or a *problem*, and the last two say how to fix it. It exits with 1 if
	there is a problem. *--json* prints *problems*, their count, and *findings*,
	each with *level*, *check*, *text* and *mend* (the fix).

*bypass*
	Forward every read to the source, or serve boot images again.

*binaries*
	Print the path of each program and of the libraries that *ldd*(1) finds for
	it; those that it loads later are left out. *docker*, *containerd*, *podman*
	and *qemu* stand for the installed programs that their starts run. With
	*--pin*, become *vmtouch*(8) and keep them all in RAM until stopped.

*inspect*
	Show a boot image's files and sizes. Its saving, *shared_blocks* and
	*saved_bytes* in JSON, is the space saved by blocks that its files share. In
	JSON, a byte of a *path* that is not UTF-8 appears as U+FFFD and two hexadecimal
	digits, and *escaped_path* then gives the name as a trace does.

*verify*
	Check every byte of a boot image.

*trace*
	Print the offset, length and path of each run of blocks, in first-read order.
	*--times* puts first the seconds since the first read, or *-* if the image
	does not have them. With *--text*, _FILE_ is a trace in any form that *build*
	takes, in which rows without a time may leave out the path. Its rows are
	checked and printed one for one.

*inspect*, *verify* and *trace* take a mountpoint and the name of one of its boot
images, or the path of a boot image's file, which needs no mount.

# THE LIST OF MOUNTS

Without a _MOUNTPOINT_, *status* lists every yolofs mount with its state, its
number of boot images, its RAM, and the bytes of its hits and misses. It asks all
daemons at once, and exits with 0 whatever their states are:

*serving*
	The mount serves its boot images.

*bypass*
	It forwards every read to the source.

*hidden*
	Its daemon answers, but a later mount covers the mountpoint.

*unresponsive*
	Its daemon did not answer within two seconds.

*dead*
	Its daemon has died, or the daemon's socket was deleted.

*denied*
	It belongs to another user.

*status --json* prints an object with the array *mounts*. Each element has
*mountpoint*, *source*, *owner* (a user id), *state* and *status*. That is the
object described next, or null if the daemon gave none.

# THE STATUS OF A MOUNT

*status --json* _MOUNTPOINT_ prints one object. Counters run from the mount's start, across
restarts and upgrades.

*hit_bytes*, *miss_bytes*
	Bytes of read requests that were answered from boot images, and from the
	source. Reads from the kernel's page cache count as neither.

*read_errors*, *miss_seconds*
	Reads that failed, and a histogram of how long the source took for each read
	that missed. A histogram has *count*, *sum* and *buckets*, in which *count*
	values were *at_most* a bound.

*boots*, *boot_miss_bytes*, *boot_hit_ratio*, *last_boots*
	Boots that have ended, their misses, and a histogram of their hit ratios. A
	boot is counted for a disk that has a boot image or is being learnt, from its
	open until its close or the end of *learn_time*. *last_boots* lists the latest
	32, each with *path*, *started*, *ended*, *hit_bytes*, *miss_bytes* and
	*hit_ratio*. That is null for a reader that uses the page cache.

*images_learnt*, *images_replaced*, *images_evicted*, *images_deleted*
	Boot images that *learn* added and replaced, that left RAM to make room, and
	learnt ones that were deleted from the store.

*not_learnt*
	The latest 32 files that were read and not learnt, each with *path*, *program*,
	*reason* and *time*. The manual's page on learning explains the reasons.

*domains*
	The names of libvirt's domains that have a file of the mount open. The list of
	mounts leaves this out.

*prefills*, *prefill_bytes*
	How often a file's recorded blocks were copied into the page cache for a
	buffered boot, and how many bytes that was. The kernel does not tell how many
	of them were read. A guest with cache=none causes no prefill.

*tier*, *ram_bytes*, *ram_max*, *ram_locked*
	"ram" or "ssd"; distinct blocks held, their budget, and whether all is locked.

*store_bytes*, *store_max*, *learning*
	The size of the boot images; its limit, or null without *learn*; and the
	boots and starts that are being recorded or saved.

*layers_mode*
	"native" or "fuse".

*starts_served*, *starts_bypassed*, *last_bypass_reason*
	Containers' starts that were recorded or put on the mount, those that could
	not be, and why the last of those, or null. A daemon that does not answer
	cannot count them.

*layers*, *metadata_hits*, *metadata_misses*
	Layers known, and requests about their files other than reads that were
	answered from RAM and from the source.

*comparisons*, *compared_bytes*
	Files compared with boot images, and the source's bytes read for that.

*worker_pid*, *keeper_pid*, *protected*, *restarts*, *upgrades*, *version*
	The daemon. *protected* is false, and *keeper_pid* 0, if the keeper is dead.

*recoverable*, *recoveries*
	Whether systemd would keep the mount if keeper and worker both died, and how
	often it has. These count among *restarts* too.

*bypass*, *bypass_reason*
	Whether everything is forwarded, and why, or null.

*passthrough*, *passthrough_handles*
	Whether the mount has kernel passthrough, and the open files that use it.
	Their reads are neither hits nor misses.

*nodes*, *handles*, *requests*, *captures*
	Files that the kernel knows, open files, unanswered requests other than
	hits, and captures in progress.

*source*, *mountpoint*, *store*
	Paths. Control characters and invalid UTF-8 appear as \\xNN.

*images*
	For each: *name*, *state*, *reason* (why not all of it is served, or null),
	*files*, *bound_files*, *bytes*, *bound_bytes*, *ram_bytes* (shared blocks
	count in full), *file_bytes*, *hit_bytes*, *miss_bytes* (in its files, while
	it was loaded), *prefill_bytes*, *hit_ratio* and *last_boot*. That is when one
	of its files was last booted from, or its container started, in Unix seconds;
	a probe of a disk's format is no boot. The last two may be null. *paths*
	lists the files, or the top layer, that it is for. *found_at*
	lists where its files and layers were found, other than where they were
	recorded.

	A container image under *layers=native* also has *pinned_bytes* and
	*pinned_names*. Its *bound_files* and *bound_bytes* are what is pinned, and its
	*hit_bytes* stay 0. *last_start_miss_bytes* is what its last start used that its
	boot images lack, and so came from the disk unless the page cache had it. It is null
	until a start has been recorded.

An image's state is one of:

*loading*
	It is being read or compared, and may serve already.

*ready*
	Some or all of its blocks are served.

*unbound*
	Its files differ from the recorded blocks, are being written, or are missing.
	While they are missing, it takes no RAM.

*unloaded*
	It was unloaded on request, it was evicted to stay within *ram_max*, or one
	of its layers is missing. In the last two cases its next boot loads it.

*damaged*
	It cannot be read.

# METRICS

*status --prometheus* prints the numbers of *--json* in Prometheus's text format,
each with its help text. Names begin with *yolofs\_*, or *yolofs\_image\_* for a
boot image's. The labels are *mountpoint* and *image*; *yolofs\_info* and
*yolofs\_image\_state* carry the texts. A value that is null has no sample.

*yolofs\_up* is 0 if nothing is mounted there, or the daemon is dead or does not
answer within five seconds. The command then prints only that and the domains,
gives the reason on stderr, and exits with 0. *yolofs\_domain\_holds* has a sample
for each of the *domains*, with the label *domain*.

*yolofs\_image\_path* has a sample for each of a boot image's first 64 *paths*.
*--files* adds *yolofs\_file\_bytes* for each regular file in the mount's top
directory, which waits for the source. Both have the label *path*. The weigher
for Nova reads them.

For node_exporter's textfile collector, write one file per mount from a timer,
and rename it into place so that no scrape sees half of it:

```
cd /var/lib/prometheus/node-exporter
yoloctl status --prometheus /srv/base > base.new && mv base.new base.prom
```

# EXIT STATUS

0 done, 1 failed, 2 wrong usage.

# EXAMPLE

```
yoloctl capture /srv/base debian --until-output login: -- \\
    qemu-system-x86_64 -m 1G -nographic -nic none \\
    -drive file=vm.qcow2,cache=none
```

# SEE ALSO

*yolofs*(8), *yolo*(5)
