#include "fs/core/atime.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/proc.h"

#include <poll.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Of a line of mountinfo. */
enum {
    DEVICE_FIELD = 2,
    OPTIONS_FIELD = 5
};

struct YoloAtime {
    int table_fd; /* only polled */
    pthread_mutex_t lock;
    bool known;
    bool off;
    bool off_for_directories;
};

YoloAtime *
yolo_atime_new(YoloFs *fs)
{
    YoloAtime *atime = g_new0(YoloAtime, 1);

    atime->table_fd = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    yolo_descriptors_keep(fs->descriptors, atime->table_fd);
    pthread_mutex_init(&atime->lock, NULL);
    return atime;
}

static bool
has_option(const char *list, const char *option)
{
    g_auto(GStrv) options = g_strsplit(list, ",", 0);

    return g_strv_contains((const char *const *)options, option);
}

/* Later lines of the same device are binds of the mount, whose requests look no different. */
static bool
read_options(YoloAtime *atime, dev_t device)
{
    g_autofree char *wanted = g_strdup_printf("%u:%u", major(device), minor(device));
    g_autofree char *table = yolo_proc_read(getpid(), "mountinfo", NULL);
    g_auto(GStrv) lines = g_strsplit(table ? table : "", "\n", 0);

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", OPTIONS_FIELD + 2);

        if (g_strv_length(fields) > OPTIONS_FIELD && g_str_equal(fields[DEVICE_FIELD], wanted)) {
            const char *options = fields[OPTIONS_FIELD];

            atime->off = has_option(options, "ro") || has_option(options, "noatime");
            atime->off_for_directories = atime->off || has_option(options, "nodiratime");
            break;
        }
    }
    return table != NULL;
}

bool
yolo_atime_is_off(YoloFs *fs, mode_t type)
{
    YoloAtime *atime = fs->atime;
    YOLO_LOCK_SCOPE(&atime->lock);

    if (poll(&(struct pollfd){.fd = atime->table_fd, .events = POLLPRI}, 1, 0) > 0 || !atime->known)
        atime->known = read_options(atime, fs->state->mount_device);
    return type == S_IFDIR ? atime->off_for_directories : atime->off;
}

int
yolo_atime_shield(YoloFs *fs, int fd, int flags)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_NOATIME, .attr_clr = MOUNT_ATTR__ATIME};
    struct statvfs source;

    if (!yolo_atime_is_off(fs, S_IFREG) || fstatvfs(fd, &source) < 0 ||
        source.f_flag & (ST_RDONLY | ST_NOATIME))
        return -1;

    g_auto(YoloFd) bind = open_tree(fd, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (bind < 0 || mount_setattr(bind, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
        return -1;
    return flags & O_PATH ? g_steal_fd(&bind) : yolo_reopen(bind, flags);
}
