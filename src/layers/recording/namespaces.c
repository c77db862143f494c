#include "layers/recording/namespaces.h"

#include "base/io.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    MAX_NAMESPACES = 16
};

static char *
path_in(pid_t pid, const char *name, const char *rest)
{
    return pid ? g_strdup_printf("/proc/%d/%s%s", pid, name, rest)
               : g_strdup_printf("/proc/self/%s%s", name, rest);
}

/* All zeros if the process has ended. */
static struct statx
examine(pid_t pid, const char *name)
{
    g_autofree char *path = path_in(pid, name, "");
    struct statx status = {0};

    statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO | STATX_UID, &status);
    return status;
}

static bool
shares(pid_t pid, const char *name)
{
    struct statx theirs = examine(pid, name);
    struct statx ours = examine(0, name);

    return theirs.stx_ino == ours.stx_ino && theirs.stx_dev_major == ours.stx_dev_major &&
           theirs.stx_dev_minor == ours.stx_dev_minor;
}

/* The user whose Podman or Docker keeps its layers in the source, or 0. */
static uid_t
rootless_owner(int source_fd)
{
    static const char *const homes[] = {"overlay", "overlay2"};
    struct stat status;

    if (fstat(source_fd, &status) < 0 || status.st_uid == 0)
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++) {
        if (faccessat(source_fd, homes[i], F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return status.st_uid;
    }
    return 0;
}

bool
yolo_namespaces_may_appear(int source_fd)
{
    return rootless_owner(source_fd) != 0;
}

static void
clear_namespace(void *data)
{
    yolo_close(&((YoloNamespace *)data)->mountinfo);
    yolo_close(&((YoloNamespace *)data)->process);
}

static void
add(GArray *namespaces, pid_t pid)
{
    g_autofree char *path = path_in(pid, "mountinfo", "");
    YoloNamespace found = {pid, open(path, O_RDONLY | O_CLOEXEC),
                           pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1};

    if (found.mountinfo >= 0 && (!pid || found.process >= 0))
        g_array_append_val(namespaces, found);
    else
        clear_namespace(&found);
}

GArray *
yolo_namespaces_find(int source_fd)
{
    GArray *namespaces = g_array_new(FALSE, FALSE, sizeof(YoloNamespace));
    uid_t owner = rootless_owner(source_fd);
    g_autoptr(GDir) processes = owner ? g_dir_open("/proc", 0, NULL) : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    g_array_set_clear_func(namespaces, clear_namespace);
    add(namespaces, 0);
    g_hash_table_add(seen, GSIZE_TO_POINTER(examine(0, "ns/mnt").stx_ino));
    for (const char *name;
         processes && namespaces->len < MAX_NAMESPACES && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);

        /* The engine keeps the host's root directory, and its containers have their own. */
        if (pid > 0 && examine(pid, "").stx_uid == owner && shares(pid, "root") &&
            g_hash_table_add(seen, GSIZE_TO_POINTER(examine(pid, "ns/mnt").stx_ino)))
            add(namespaces, pid);
    }
    return namespaces;
}

int
yolo_namespace_open_mount(pid_t pid, const char *path, dev_t device)
{
    g_autofree char *whole = path_in(pid, "root", path);
    g_auto(YoloFd) fd = open(whole, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct statx status;

    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0 ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != device)
        return -1;
    return g_steal_fd(&fd);
}

static int
open_namespace(pid_t pid)
{
    g_autofree char *path = path_in(pid, "ns/mnt", "");

    return open(path, O_RDONLY | O_CLOEXEC);
}

int
yolo_namespace_copy_mount(pid_t pid, const char *path, dev_t device)
{
    g_auto(YoloFd) mount = yolo_namespace_open_mount(pid, path, device);
    g_auto(YoloFd) theirs = pid ? open_namespace(pid) : -1;
    g_auto(YoloFd) ours = pid ? open_namespace(0) : -1;

    /* The kernel copies a mount only for a thread in its namespace. */
    if (mount < 0 || (pid && (ours < 0 || unshare(CLONE_FS) < 0 || setns(theirs, CLONE_NEWNS) < 0)))
        return -1;

    int copy = open_tree(mount, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

    /* This thread must not go on to resolve paths in a namespace that a user controls. */
    if (pid && setns(ours, CLONE_NEWNS) < 0)
        g_error("cannot return to the daemon's mount namespace");
    yolo_close(&mount);
    mount_setattr(copy, "", AT_EMPTY_PATH, &(struct mount_attr){.propagation = MS_PRIVATE},
                  sizeof(struct mount_attr));
    return copy;
}
