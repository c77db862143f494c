#include "fs/session.h"

#include "base/error.h"
#include "base/io.h"
#include "base/memory.h"
#include "fs/core/requests.h"
#include "fs/io/passthrough.h"
#include "fs/ops/operations.h"

#include <unistd.h>

enum {
    MAX_BACKGROUND = 65535,

    /* Of `flags2`: FUSE_DIRECT_IO_ALLOW_MMAP and FUSE_HAS_SYNCFS, which libfuse cannot ask for. */
    MAPS_DIRECT_IO = 1 << (36 - 32),
    SENDS_SYNCFS = 1 << (44 - 32),
};

static void
op_init(void *fs, struct fuse_conn_info *connection)
{
    /*
     * What is left out matters as much. Without HANDLE_KILLPRIV and
     * ATOMIC_O_TRUNC, the kernel clears setuid and truncates by setattr. With
     * AUTO_INVAL_DATA a utime would empty the page cache, and the writeback cache would
     * acknowledge writes that the source has not seen. Only passthrough takes setuid over.
     */
    connection->want = FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK | FUSE_CAP_POSIX_LOCKS |
                       FUSE_CAP_FLOCK_LOCKS |
                       (connection->capable &
                        (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_PARALLEL_DIROPS |
                         FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
                         FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_IOCTL_DIR | FUSE_CAP_EXPORT_SUPPORT));
    yolo_passthrough_negotiate(fs, connection);
    connection->max_write = YOLO_MAX_TRANSFER;

    /* The kernel holds all reads back, hits too, once this many are outstanding. */
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_BACKGROUND;
}

static struct fuse_session *
new_session(YoloFs *fs, int fd)
{
    struct fuse_lowlevel_ops operations = {.init = op_init};
    char *words[] = {"yolofs", "-oallow_root"};
    struct fuse_args arguments = FUSE_ARGS_INIT(fs->state->allow_root ? 2 : 1, words);
    g_autofree char *device = g_strdup_printf("/dev/fd/%d", fd);

    yolo_add_attribute_operations(&operations);
    yolo_add_directory_operations(&operations);
    yolo_add_ioctl_operations(&operations);
    yolo_add_lock_operations(&operations);
    yolo_add_name_operations(&operations);
    yolo_add_open_operations(&operations);
    yolo_add_read_operations(&operations);
    yolo_add_write_operations(&operations);
    yolo_add_xattr_operations(&operations);

    struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, fs);
    fuse_opt_free_args(&arguments);
    return session && fuse_session_mount(session, device) == 0 ? session : NULL;
}

bool
yolo_session_open(YoloFs *fs, GError **error)
{
    fs->session = new_session(fs, fs->state->device_fd);
    return fs->session || yolo_fail(error, "libfuse cannot attach to the mount");
}

static const struct fuse_init_in *
offer_of(const YoloFs *fs)
{
    return (const struct fuse_init_in *)(&fs->state->init.header + 1);
}

static uint32_t
offered_flags2(const YoloFs *fs)
{
    return offer_of(fs)->flags & FUSE_INIT_EXT ? offer_of(fs)->flags2 : 0;
}

static void
feed_init(YoloFs *fs, struct fuse_session *session)
{
    fuse_session_process_buf(session, &(struct fuse_buf){.size = fs->state->init.header.len,
                                                         .mem = fs->state->init.bytes});
}

/* Has a session of no mount write libfuse's answer to a file, and sends that on with more flags. */
static bool
answer_init(YoloFs *fs, GError **error)
{
    int file = yolo_memory_create("yolofs-init", 0, error);
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } reply = {0};

    if (file < 0)
        return false;

    struct fuse_session *session = new_session(fs, file);
    if (!session)
        return yolo_fail(error, "libfuse cannot attach to the mount");
    feed_init(fs, session);
    yolo_pread_all(file, &reply, sizeof reply, 0);
    fuse_session_destroy(session);

    reply.init.flags |= offer_of(fs)->flags & FUSE_INIT_EXT;
    reply.init.flags2 |= offered_flags2(fs) & (MAPS_DIRECT_IO | SENDS_SYNCFS);
    return write(fs->state->device_fd, &reply, MIN(reply.header.len, sizeof reply)) > 0 ||
           yolo_fail_errno(error, "cannot answer the kernel's first request");
}

bool
yolo_session_initialise(YoloFs *fs, GError **error)
{
    YoloFsState *state = fs->state;

    if (state->init.header.len == 0 &&
        TEMP_FAILURE_RETRY(read(state->device_fd, state->init.bytes, sizeof state->init)) < 0)
        return yolo_fail_errno(error, "cannot read /dev/fuse");
    fs->protocol_minor = offer_of(fs)->minor;
    fs->maps_direct_io = offered_flags2(fs) & MAPS_DIRECT_IO;
    if (yolo_fuse_requests_is_pending(fs->requests, state->init.header.unique) &&
        !answer_init(fs, error))
        return false;

    /* The kernel refuses a second answer, and libfuse takes that in its stride. */
    feed_init(fs, fs->session);
    return !fuse_session_exited(fs->session) ||
           yolo_fail(error, "the kernel's FUSE lacks a feature that yolofs needs");
}
