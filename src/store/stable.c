#include "store/stable.h"

#include "base/error.h"
#include "base/io.h"
#include "trace/trace.h"

#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)

/* Each fsync costs a flush of the disk. A syncfs costs one, but waits for everybody's writes. */
enum {
    FILES_BEFORE_SYNCFS = 64
};

int
yolo_stable_open(int source_fd, const char *path, YoloFingerprint *fingerprint, GError **error)
{
    /* O_PATH first: merely opening a device or a FIFO can block, or have effects. */
    g_auto(YoloFd) found = yolo_open_beneath(source_fd, path);
    struct statx status;

    if (found < 0 || yolo_stat(found, "", &status) < 0) {
        yolo_fail_errno(error, "cannot find it in the source");
        return -1;
    }
    if (!S_ISREG(status.stx_mode)) {
        yolo_fail(error, "it is not a regular file");
        return -1;
    }

    int fd = yolo_reopen_unnoticed(found);
    if (fd < 0)
        yolo_fail_errno(error, "cannot open it");
    else
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    *fingerprint = yolo_fingerprint_of(&status);
    return fd;
}

ssize_t
yolo_stable_read(int fd, uint8_t *data, uint64_t first, size_t blocks, GError **error)
{
    size_t size = blocks * YOLO_BLOCK_SIZE;
    ssize_t count = yolo_pread_all(fd, data, size, first * YOLO_BLOCK_SIZE);

    if (count < 0)
        yolo_fail_errno(error, "cannot read it at byte %" G_GUINT64_FORMAT,
                        first * YOLO_BLOCK_SIZE);
    else
        memset(data + count, 0, size - (size_t)count);
    return count;
}

static int64_t
file_clock(void)
{
    struct timespec clock;

    clock_gettime(CLOCK_REALTIME_COARSE, &clock);
    return clock.tv_sec * SECOND + clock.tv_nsec;
}

/* Whether a change made now could get the ctime that the file already has. */
static bool
is_fresh(const YoloFingerprint *fingerprint, bool shared)
{
    /*
     * File times come from the coarse clock. Some filesystems round them down, FAT to two seconds
     * and exFAT to 10 ms, and a server has a clock of its own.
     */
    int64_t age = file_clock() - (int64_t)fingerprint->changed;
    int64_t grain = 1;

    if (shared || fingerprint->changed % SECOND == 0)
        grain = 2 * SECOND;
    else if (fingerprint->changed % (SECOND / 100) == 0)
        grain = SECOND / 100;
    return age < grain && age > -2 * SECOND;
}

static void
await_clock(const YoloFingerprint *fingerprint, bool shared)
{
    while (is_fresh(fingerprint, shared))
        g_usleep(500);
}

bool
yolo_stable_hold(int fd)
{
    return fcntl(fd, F_SETLEASE, F_RDLCK) == 0;
}

/* The kernel grants a read lease only while no writer, by descriptor or mapping, has the file. */
static bool
has_no_writer(int fd)
{
    return yolo_stable_hold(fd) && (fcntl(fd, F_SETLEASE, F_UNLCK), true);
}

bool
yolo_stable_lacks_writer(int fd)
{
    return has_no_writer(fd) || yolo_filesystem_shared(fd);
}

bool
yolo_stable_now(int fd, const YoloFingerprint *fingerprint)
{
    return !is_fresh(fingerprint, false) && !yolo_filesystem_hides_writes(fd) && has_no_writer(fd);
}

bool
yolo_stable_fail_busy(GError **error, const char *why)
{
    g_set_error_literal(error, G_IO_ERROR, G_IO_ERROR_BUSY, why);
    return false;
}

bool
yolo_stable_await(int fd, const YoloFingerprint *fingerprint, GError **error)
{
    /* A lease says nothing of other hosts. Their writes show in the ctime once they are sent. */
    bool shared = yolo_filesystem_shared(fd) != NULL;

    await_clock(fingerprint, shared);
    if (has_no_writer(fd) || shared)
        return true;
    if (errno == EAGAIN)
        return yolo_stable_fail_busy(error, "it is open for writing");
    if (errno == EACCES)
        return yolo_fail(error, "only its owner can tell whether it is being written; "
                                "run yolofs as that user or as root");
    return yolo_fail_errno(error, "its filesystem cannot tell whether it is being written");
}

bool
yolo_stable_sync(YoloSyncer *syncer, int fd, const YoloFingerprint *fingerprint, GError **error)
{
    uint64_t now = (uint64_t)file_clock();

    if (++syncer->files == FILES_BEFORE_SYNCFS && syncfs(fd) == 0) {
        syncer->device = fingerprint->device;
        syncer->synced_at = now;
    }
    if (fingerprint->device == syncer->device && fingerprint->changed < syncer->synced_at)
        return true;

    /* Read-only filesystems have no fsync, and need none. */
    return fsync(fd) == 0 || errno == EINVAL || errno == EROFS ||
           yolo_fail_errno(error, "cannot sync it");
}

bool
yolo_stable_confirm(int fd, const YoloFingerprint *fingerprint, GError **error)
{
    YoloFingerprint now;

    if (!yolo_fingerprint_take(fd, &now))
        return yolo_fail_errno(error, "cannot examine it");
    return yolo_fingerprint_equal(&now, fingerprint) ||
           yolo_stable_fail_busy(error, "it changed while it was being read");
}

bool
yolo_stable_held_through(int fd, const YoloFingerprint *fingerprint)
{
    await_clock(fingerprint, false);
    return fcntl(fd, F_GETLEASE) == F_RDLCK;
}
