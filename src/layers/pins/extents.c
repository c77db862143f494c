#include "layers/pins/extents.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

enum {
    MAX_EXTENTS = 64
};

static int
compare_ranges(const void *left, const void *right)
{
    const YoloByteRange *a = left;
    const YoloByteRange *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

void
yolo_ranges_join(GArray *ranges)
{
    YoloByteRange *all = (YoloByteRange *)ranges->data;
    guint count = 0;

    g_array_sort(ranges, compare_ranges);
    for (guint i = 0; i < ranges->len; i++) {
        if (count > 0 && all[i].start <= all[count - 1].end)
            all[count - 1].end = MAX(all[count - 1].end, all[i].end);
        else
            all[count++] = all[i];
    }
    g_array_set_size(ranges, count);
}

static GArray *
map_extents(int fd, uint32_t flags, uint64_t length)
{
    GArray *ranges = g_array_new(FALSE, FALSE, sizeof(YoloByteRange));
    g_autofree struct fiemap *map =
        g_malloc0(sizeof *map + MAX_EXTENTS * sizeof(struct fiemap_extent));

    *map = (struct fiemap){.fm_flags = flags, .fm_length = length, .fm_extent_count = MAX_EXTENTS};
    if (ioctl(fd, FS_IOC_FIEMAP, map) < 0)
        return ranges;
    for (uint32_t i = 0; i < map->fm_mapped_extents; i++) {
        const struct fiemap_extent *extent = &map->fm_extents[i];
        uint64_t used = MIN(extent->fe_length, length - extent->fe_logical);
        YoloByteRange range = {extent->fe_physical, extent->fe_physical + used};

        if (!(extent->fe_flags & FIEMAP_EXTENT_UNKNOWN))
            g_array_append_val(ranges, range);
    }
    return ranges;
}

GArray *
yolo_extents_of(int fd, uint64_t length)
{
    return map_extents(fd, 0, length);
}

GArray *
yolo_extents_of_xattrs(int fd)
{
    return map_extents(fd, FIEMAP_FLAG_XATTR, FIEMAP_MAX_OFFSET);
}

/* Opening it read-only neither disturbs the filesystem on it nor wakes udev. */
int
yolo_extents_open_ext4_device(int fd)
{
    struct statfs filesystem;
    struct stat file;
    struct stat device;

    if (fstatfs(fd, &filesystem) < 0 || filesystem.f_type != EXT4_SUPER_MAGIC ||
        fstat(fd, &file) < 0)
        return -1;

    g_autofree char *link =
        g_strdup_printf("/sys/dev/block/%u:%u", major(file.st_dev), minor(file.st_dev));
    g_autofree char *target = g_file_read_link(link, NULL);
    g_autofree char *name = g_path_get_basename(target ? target : "");
    g_autofree char *path = g_build_filename("/dev", name, NULL);
    if (stat(path, &device) < 0 || !S_ISBLK(device.st_mode) || device.st_rdev != file.st_dev)
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC);
}
