#include "checks.h"

#include "base/size.h"
#include "store/store.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The default learn_max: a boot's blocks are written uncompressed first. */
#define ROOM_FOR_A_BOOT (UINT64_C(256) << 20)

/* Returns whether all is well. */
static bool
check_filesystem(YoloFindings *findings, const char *store, const struct statfs *filesystem)
{
    uint64_t room = (uint64_t)filesystem->f_bavail * (uint64_t)filesystem->f_bsize;
    g_autofree char *shown = yolo_size_format(room);

    if (access(store, W_OK) < 0) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "store", "no boot image can be saved in %s: %s",
                    store, g_strerror(errno));
        yolo_report_fix(findings, "make it writable, or mount with another -o store=DIR");
    } else if (room < ROOM_FOR_A_BOOT) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "store",
                    "%s has %s free, which may be too little to record a boot", store, shown);
        yolo_report_fix(findings,
                        "free 256 MiB on its filesystem, for instance with yoloctl remove");
    } else if (filesystem->f_type == TMPFS_MAGIC) {
        yolo_report(findings, YOLO_FINDING_NOTE, "store",
                    "%s is on a tmpfs, so a reboot loses its boot images", store);
        yolo_report_fix(findings, "mount with -o store=DIR, naming a directory on a disk");
    } else {
        return true;
    }
    return false;
}

static bool
check_privacy(YoloFindings *findings, const char *store, uid_t owner)
{
    g_autofree char *state = g_build_filename(store, YOLO_STATE_DIRECTORY, NULL);
    g_autofree char *quoted = g_shell_quote(state);
    struct stat status;

    if (lstat(state, &status) < 0 || (S_ISDIR(status.st_mode) && status.st_uid == owner &&
                                      !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return true;
    yolo_report(findings, YOLO_FINDING_PROBLEM, "store",
                "others could have written %s, so it is ignored, and every mount compares its "
                "images with the source again",
                state);
    yolo_report_fix(findings, "run rm -r %s; the daemon makes a new one", quoted);
    return false;
}

void
yolo_check_store(YoloFindings *findings, const char *store, uid_t owner)
{
    struct statfs filesystem;

    if (statfs(store, &filesystem) < 0) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "store",
                    "cannot reach %s: %s; images that are in RAM serve only until the next mount",
                    store, g_strerror(errno));
        yolo_report_fix(findings, "restore it or create it again, then run yoloctl load");
        return;
    }

    bool roomy = check_filesystem(findings, store, &filesystem);
    if (check_privacy(findings, store, owner) && roomy)
        yolo_report(findings, YOLO_FINDING_OK, "store", "%s is writable, and has room", store);
}
