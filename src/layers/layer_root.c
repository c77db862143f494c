#include "layers/layer_root.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>

int
yolo_layer_root_open(int source_fd, const char *path)
{
    int fd = yolo_open_in_mount(source_fd, path);

    if (fd >= 0 || errno != EXDEV)
        return fd;

    g_auto(YoloFd) mounted = yolo_open_beneath(source_fd, path);
    return open_tree(mounted, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}
