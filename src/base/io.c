#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void
yolo_close(int *fd)
{
    int cause = errno;

    if (*fd >= 0)
        close(g_steal_fd(fd));
    *fd = -1;
    errno = cause;
}

ssize_t
yolo_pread_all(int fd, void *buffer, size_t size, uint64_t offset)
{
    size_t done = 0;

    while (done < size) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done)));

        if (count < 0)
            return -1;
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

bool
yolo_pwrite_all(int fd, const void *buffer, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)buffer + done, size - done, (off_t)(offset + done)));

        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

YoloFdPath
yolo_fd_path(int fd)
{
    YoloFdPath path;

    g_snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

char *
yolo_path_of(int fd)
{
    return fd < 0 ? NULL : g_file_read_link(yolo_fd_path(fd).text, NULL);
}

char *
yolo_resolve(const char *path)
{
    g_auto(YoloFd) fd = open(path, O_PATH | O_CLOEXEC);

    return yolo_path_of(fd);
}

char *
yolo_own_directory(void)
{
    g_autofree char *self = yolo_resolve("/proc/self/exe");

    return g_path_get_dirname(self ? self : "/");
}

const char *
yolo_path_beneath(const char *path, const char *directory)
{
    size_t length = strlen(directory);

    if (strncmp(path, directory, length) != 0)
        return NULL;
    if (length == 0 || directory[length - 1] == '/' || !path[length])
        return path + length;
    return path[length] == '/' ? path + length + 1 : NULL;
}

int
yolo_reopen(int fd, int flags)
{
    return (int)TEMP_FAILURE_RETRY(open(yolo_fd_path(fd).text, flags | O_CLOEXEC));
}

int
yolo_reopen_unnoticed(int fd)
{
    int opened = yolo_reopen(fd, O_RDONLY | O_NOATIME);

    return opened < 0 && errno == EPERM ? yolo_reopen(fd, O_RDONLY) : opened;
}

static int
open_restricted(int directory_fd, const char *path, uint64_t restriction)
{
    struct open_how how = {
        .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | restriction,
    };

    return (int)syscall(SYS_openat2, directory_fd, *path ? path : ".", &how, sizeof how);
}

int
yolo_open_beneath(int directory_fd, const char *path)
{
    return open_restricted(directory_fd, path, 0);
}

int
yolo_open_in_mount(int directory_fd, const char *path)
{
    return open_restricted(directory_fd, path, RESOLVE_NO_XDEV);
}

bool
yolo_is_missing_beneath(int directory_fd, const char *path)
{
    g_auto(YoloFd) fd = yolo_open_beneath(directory_fd, path);

    return fd < 0 && (errno == ENOENT || errno == ENOTDIR);
}
