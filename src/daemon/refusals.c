#include "daemon/refusals.h"

#include "base/error.h"
#include "base/io.h"
#include "cache/store.h"

#include <string.h>
#include <unistd.h>

/* Whether this entry of /proc/PID/fd is a file beneath the source that is open for writing. */
static char *
written_file(const char *link, const char *source)
{
    g_autofree char *path = g_file_read_link(link, NULL);
    struct stat mode;
    struct stat theirs;
    struct stat ours;

    /* The link's own mode is that of the open. In another namespace the path is another file's. */
    if (!path || !yolo_path_beneath(path, source) || lstat(link, &mode) < 0 ||
        !(mode.st_mode & S_IWUSR) || stat(link, &theirs) < 0 || !S_ISREG(theirs.st_mode) ||
        stat(path, &ours) < 0 || ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino)
        return NULL;
    return g_steal_pointer(&path);
}

static bool
check_no_writer(const char *source, GError **error)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, error);

    for (const char *pid; processes && (pid = g_dir_read_name(processes));) {
        g_autofree char *directory = g_build_filename("/proc", pid, "fd", NULL);
        g_autoptr(GDir) fds = g_ascii_isdigit(*pid) ? g_dir_open(directory, 0, NULL) : NULL;

        for (const char *fd; fds && (fd = g_dir_read_name(fds));) {
            g_autofree char *link = g_build_filename(directory, fd, NULL);
            g_autofree char *path = written_file(link, source);

            if (path)
                return yolo_fail(error,
                                 "process %s has %s open for writing, and its locks would not be "
                                 "seen through a mount in place; stop it, or mount elsewhere",
                                 pid, path);
        }
    }
    return processes != NULL;
}

/* Whether the source holds `marker`, or its own path ends with the first part of it. */
static bool
holds(const YoloState *state, const char *marker)
{
    for (const char *rest = marker; rest; rest = strchr(rest + 1, '/')) {
        g_autofree char *head = g_strndup(marker, (size_t)(rest - marker));
        g_autofree char *path = g_strconcat(state->cache.source, rest, NULL);

        if (g_str_has_suffix(state->cache.source, head) && g_file_test(path, G_FILE_TEST_EXISTS))
            return true;
    }
    return false;
}

bool
yolo_source_holds_engine(const YoloState *state)
{
    /* What Docker, Podman and containerd keep their layers in, wherever their store is. */
    static const char *const layouts[] = {
        "/overlay2/l",
        "/overlay/l",
        "/overlay-layers",
        "/io.containerd.snapshotter.v1.overlayfs/snapshots",
    };
    static const char *const homes[] = {"", "/docker", "/containerd", "/storage",
                                        "/containers/storage"};

    for (size_t i = 0; i < G_N_ELEMENTS(layouts) * G_N_ELEMENTS(homes); i++) {
        g_autofree char *marker =
            g_strconcat(homes[i / G_N_ELEMENTS(layouts)], layouts[i % G_N_ELEMENTS(layouts)], NULL);

        if (holds(state, marker))
            return true;
    }
    return false;
}

/* A store that has gone read-only must not keep its images, or the source, from being served. */
static bool
check_store(const char *store, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_auto(YoloFd) fd = yolo_store_open_writable(store, &why);

    if (fd >= 0)
        return true;

    g_auto(GStrv) images = yolo_store_list(store, NULL);
    if (!images || !*images)
        return yolo_fail(error, "%s; name a writable directory with -o store=DIR", why->message);
    g_warning("%s; its boot images are served, but none can be captured", why->message);
    return true;
}

bool
yolo_check_mount(const YoloState *state, bool read_only, GError **error)
{
    const char *inside = yolo_path_beneath(state->mountpoint, state->cache.source);
    const char *shared = yolo_filesystem_shared(state->fs.source_fd);

    if (inside && *inside)
        return yolo_fail(error,
                         "the mountpoint %s is inside the source %s; mount outside it, or on the "
                         "source itself",
                         state->mountpoint, state->cache.source);
    if (yolo_path_beneath(state->cache.store, state->mountpoint))
        return yolo_fail(error,
                         "the store %s is under the mountpoint %s; name another with -o store=DIR",
                         state->cache.store, state->mountpoint);
    if (shared && !read_only)
        return yolo_fail(error,
                         "the source %s is on %s, and other hosts would not see locks taken "
                         "through the mount; mount it with -o ro",
                         state->cache.source, shared);
    if (inside && yolo_source_holds_engine(state))
        return yolo_fail(error,
                         "%s holds a container engine's store, whose upper directories cannot be "
                         "on FUSE; mount it elsewhere, not in place",
                         state->cache.source);
    if (state->cache.settings.on_ssd && !state->cache.settings.fuse_layers &&
        yolo_source_holds_engine(state))
        return yolo_fail(error,
                         "%s holds a container engine's store, and tier=ssd serves containers only "
                         "through FUSE; add layers=fuse, and start them with yolo-runc",
                         state->cache.source);
    if (inside && !check_no_writer(state->cache.source, error))
        return false;
    return check_store(state->cache.store, error);
}
