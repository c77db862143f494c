#include "stored_image.h"

#include "base/error.h"
#include "base/mounts.h"
#include "command.h"
#include "control/client.h"
#include "ownership.h"
#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

char *
yolo_store_of_mount(const char *mountpoint, GError **error)
{
    g_autoptr(GVariant) reply =
        yolo_client_call(mountpoint, &(YoloRequest){.verb = YOLO_VERB_STATUS}, error);
    char *store = NULL;

    if (reply && !g_variant_lookup(reply, "store", "^ay", &store))
        yolo_fail(error, "the daemon of %s does not name its store", mountpoint);
    return store;
}

/* Another user's daemon could name any directory as its store, such as one of root's. */
static bool
check_owner(const char *mountpoint, const YoloImage *image, const char *path, GError **error)
{
    YoloMount mount;
    struct stat file;

    if (!yolo_mount_find(mountpoint, &mount, error))
        return false;
    if (mount.owner == geteuid() ||
        (fstat(yolo_image_fd(image), &file) == 0 && file.st_uid == mount.owner))
        return true;
    return yolo_fail(error,
                     "%s is user %u's mount, and %s is not that user's file; to use it all the "
                     "same, give its path",
                     mountpoint, mount.owner, path);
}

YoloImage *
yolo_open_stored_image(const char *mountpoint, const char *name, char **path, GError **error)
{
    g_autofree char *store = yolo_store_of_mount(mountpoint, error);

    if (!store)
        return NULL;

    g_autofree char *file = yolo_store_path(store, name);
    if (access(file, F_OK) < 0 && errno == ENOENT) {
        yolo_fail(error, "%s has no boot image named %s: %s does not exist", mountpoint, name,
                  file);
        return NULL;
    }

    g_autoptr(YoloImage) image = yolo_open_input_image(file, error);
    if (!image || !check_owner(mountpoint, image, file, error))
        return NULL;
    if (path)
        *path = g_steal_pointer(&file);
    return g_steal_pointer(&image);
}

YoloImage *
yolo_open_named_image(char **arguments, char **path, GError **error)
{
    bool is_mount = yolo_mount_find(arguments[0], &(YoloMount){0}, NULL);

    if (arguments[1] && !is_mount && g_file_test(arguments[0], G_FILE_TEST_IS_REGULAR)) {
        yolo_fail_usage(error, "too many arguments; give one FILE, or MOUNTPOINT NAME");
        return NULL;
    }
    if (arguments[1]) {
        return yolo_parse_image_name(arguments[1], error)
                   ? yolo_open_stored_image(arguments[0], arguments[1], path, error)
                   : NULL;
    }
    if (is_mount) {
        yolo_fail_usage(error, "%s is a mountpoint; add the name of one of its boot images",
                        arguments[0]);
        return NULL;
    }
    if (path)
        *path = g_strdup(arguments[0]);
    return yolo_image_open(AT_FDCWD, arguments[0], error);
}
