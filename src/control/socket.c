#include "control/socket.h"

#include "base/error.h"
#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* In order of preference. */
static GStrv
directories_of(uid_t user)
{
    GStrv directories = g_new0(char *, 3);

    directories[0] =
        user == 0 ? g_strdup("/run/yolofs") : g_strdup_printf("/run/user/%u/yolofs", user);
    directories[1] = g_strdup_printf("/tmp/yolofs-%u", user);
    return directories;
}

static struct sockaddr_un
address_in(const char *directory, uint64_t device)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    g_snprintf(address.sun_path, sizeof address.sun_path, "%s/%u:%u", directory, major(device),
               minor(device));
    return address;
}

static char *
marker_of(const struct sockaddr_un *address)
{
    return g_strconcat(address->sun_path, ".fuse-layers", NULL);
}

static int
lock_directory(const char *path)
{
    g_auto(YoloFd) fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)) {
        errno = EPERM;
        return -1;
    }
    return flock(fd, LOCK_EX) < 0 ? -1 : g_steal_fd(&fd);
}

int
yolo_socket_lock_directory(GError **error)
{
    g_auto(GStrv) directories = directories_of(geteuid());

    for (char **path = directories;; path++) {
        int fd = mkdir(*path, 0700) == 0 || errno == EEXIST ? lock_directory(*path) : -1;

        if (fd >= 0)
            return fd;
        if (!path[1]) {
            yolo_fail_errno(error, "cannot keep control sockets in %s or %s", directories[0],
                            *path);
            return -1;
        }
    }
}

bool
yolo_socket_listen(YoloListener *listener, int directory_fd, uint64_t device, bool fuse_layers,
                   GError **error)
{
    g_autofree char *directory = yolo_path_of(directory_fd);
    const char *path = listener->address.sun_path;
    struct stat status;

    listener->address = address_in(directory, device);
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(path);
    if (listener->fd < 0 ||
        bind(listener->fd, (struct sockaddr *)&listener->address, sizeof listener->address) < 0 ||
        chmod(path, 0600) < 0 || stat(path, &status) < 0 || listen(listener->fd, SOMAXCONN) < 0)
        return yolo_fail_errno(error, "cannot listen on %s", path);
    listener->inode = status.st_ino;

    g_autofree char *marker = marker_of(&listener->address);
    unlink(marker);
    return !fuse_layers || mknod(marker, S_IFREG | 0600, 0) == 0 ||
           yolo_fail_errno(error, "cannot make %s", marker);
}

void
yolo_socket_remove(const YoloListener *listener)
{
    const char *path = listener->address.sun_path;
    g_autofree char *directory = g_path_get_dirname(path);
    g_auto(YoloFd) lock = lock_directory(directory);
    g_autofree char *marker = marker_of(&listener->address);
    struct stat status;

    if (lock >= 0 && stat(path, &status) == 0 && status.st_ino == listener->inode) {
        unlink(path);
        unlink(marker);
    }
}

bool
yolo_socket_has_fuse_layers(const YoloMount *mount)
{
    g_auto(GStrv) directories = directories_of(mount->owner);
    struct sockaddr_un address = address_in(directories[0], mount->device);
    g_autofree char *marker = marker_of(&address);

    return g_file_test(marker, G_FILE_TEST_EXISTS);
}

static bool
peer_is(int fd, uid_t user)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == user;
}

int
yolo_socket_accept(const YoloListener *listener)
{
    g_auto(YoloFd) fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

    return fd >= 0 && (peer_is(fd, 0) || peer_is(fd, geteuid())) ? g_steal_fd(&fd) : -1;
}

int
yolo_socket_connect(const YoloMount *mount)
{
    return yolo_socket_connect_within(mount, 0);
}

int
yolo_socket_connect_within(const YoloMount *mount, int timeout_ms)
{
    const struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    g_auto(GStrv) directories = directories_of(mount->owner);
    int cause = ENOENT;

    for (char **directory = directories; *directory; directory++) {
        struct sockaddr_un address = address_in(*directory, mount->device);
        g_auto(YoloFd) fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) < 0 ||
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) < 0 ||
            connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
            cause = errno == ENOENT ? cause : errno;
        else if (peer_is(fd, mount->owner))
            return g_steal_fd(&fd);
    }
    errno = cause;
    return -1;
}
