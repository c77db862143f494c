#include "ownership.h"

#include "base/error.h"
#include "base/io.h"
#include "store/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool
is_another(uid_t user)
{
    return user != 0 && user != geteuid();
}

bool
yolo_check_daemon_user(const char *path, uid_t user, GError **error)
{
    return !is_another(user) ||
           yolo_fail(error, "the daemon of %s could not read your copy; run this as user %u", path,
                     user);
}

/*
 * `fd` was opened through `path`. Symbolic links can change at any moment, so this does not look
 * for links. It compares `path` with the descriptor's real path, and if they differ, checks who
 * owns each directory in `path`.
 */
static bool
check_links(const char *path, int fd, GError **error)
{
    g_autofree char *current = yolo_resolve(".");
    g_autofree char *way = g_canonicalize_filename(path, current);
    g_autofree char *found = yolo_path_of(fd);
    struct stat target;

    if (geteuid() != 0 || g_strcmp0(found, way) == 0)
        return true;
    if (!found || fstat(fd, &target) < 0)
        return yolo_fail_errno(error, "cannot tell where %s leads", path);
    for (char *slash; (slash = strrchr(way, '/'));) {
        struct stat directory;

        *slash = '\0';
        if (stat(way, &directory) == 0 && is_another(directory.st_uid) &&
            directory.st_uid != target.st_uid)
            return yolo_fail(error,
                             "user %u can choose where %s leads, and does not own %s; if that is "
                             "what you want, give that path",
                             directory.st_uid, path, found);
    }
    return true;
}

int
yolo_open_destination(const char *directory, GError **error)
{
    g_auto(YoloFd) fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat state;

    if (fd < 0) {
        yolo_fail_errno(error, "cannot write to %s", directory);
        return -1;
    }
    if (!check_links(directory, fd, error) ||
        (fstatat(fd, YOLO_STATE_DIRECTORY, &state, AT_SYMLINK_NOFOLLOW) == 0 &&
         !yolo_check_daemon_user(directory, state.st_uid, error)))
        return -1;
    return g_steal_fd(&fd);
}

YoloImage *
yolo_open_input_image(const char *path, GError **error)
{
    g_autoptr(YoloImage) image = yolo_image_open(AT_FDCWD, path, error);

    return image && check_links(path, yolo_image_fd(image), error) ? g_steal_pointer(&image) : NULL;
}
