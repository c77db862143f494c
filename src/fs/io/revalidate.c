#include "fs/io/revalidate.h"

#include "base/io.h"
#include "base/lock.h"
#include "fs/core/workqueue.h"
#include "fs/io/boots.h"
#include "fs/io/pages.h"
#include "fs/io/readahead.h"
#include "store/stable.h"

enum {
    INTERVAL_US = 300000,

    /* Emptying a cache waits for its pending misses, and a stat may wait for a server. */
    THREADS = 16,
};

/* Whether the file's next change is sure to show in its fingerprint. */
static bool
is_stable(YoloFs *fs, const YoloNode *node, const YoloFingerprint *seen)
{
    g_autoptr(YoloMap) map = yolo_fs_map(fs, node);

    if (map || yolo_pages_has_writers(fs, node))
        return map != NULL;

    g_auto(YoloFd) fd = yolo_reopen(node->fd, O_RDONLY | O_NONBLOCK);
    return fd >= 0 && yolo_stable_now(fd, seen);
}

static bool
is_current(YoloFs *fs, const YoloNode *node, YoloFingerprint *seen)
{
    if (!yolo_fingerprint_take(node->fd, seen))
        return false;
    yolo_bound_check(fs->bound_files, seen);
    return yolo_pages_are_current(fs, node, seen);
}

/* `seen` is all zeros if the file could not be examined. */
static void
renew(YoloFs *fs, YoloNode *node, const YoloFingerprint *seen)
{
    yolo_pages_renew(fs, node, seen, seen->inode != 0 && is_stable(fs, node, seen));
}

static void
revalidate(void *item, void *fs)
{
    g_autofree YoloNodeRef *owned = item;
    g_auto(YoloNodeRef) ref = *owned;
    YoloFingerprint seen = {0};

    if (!ref.node->layer && !is_current(fs, ref.node, &seen))
        renew(fs, ref.node, &seen);

    /* A reader may still be on its way to the pages of a recent refusal. */
    if (!atomic_exchange(&ref.node->pages.refused_lately, false))
        yolo_readahead_sweep(fs, ref.node);
    ref.node->pages.revalidating = false;
}

void
yolo_revalidate(YoloFs *fs, YoloHandle *handle)
{
    YoloNode *node = handle->node;
    YoloFingerprint seen = {0};

    if (node->type == S_IFREG && !node->layer &&
        !(is_current(fs, node, &seen) && yolo_pages_await_emptying(fs, handle)))
        renew(fs, node, &seen);
}

static GArray *
list_open_files(YoloFs *fs)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    YOLO_LOCK_SCOPE(&fs->closing);
    uint32_t cursor = 0;

    for (YoloHandle *handle; (handle = yolo_table_next(fs->handles, &cursor));) {
        if (handle->route == YOLO_ROUTE_PAST)
            continue;
        yolo_boot_note_open(fs, handle);
        if (handle->node->pages.opened && (!handle->node->layer || handle->node->pages.refused))
            g_array_append_val(ids, handle->node_id);
    }
    return ids;
}

/* This thread itself waits for nothing, so that one stalled file delays no other. */
static void *
run(void *data)
{
    YoloFs *fs = data;
    YoloWorkqueue *workqueue = yolo_workqueue_new("revalidate", THREADS, revalidate, fs);

    for (;;) {
        g_usleep(INTERVAL_US);

        g_autoptr(GArray) ids = list_open_files(fs);
        for (guint i = 0; i < ids->len; i++) {
            YoloNodeRef ref;
            YoloFingerprint seen;

            if (yolo_node_hold(fs->nodes, g_array_index(ids, uint64_t, i), &ref) < 0)
                continue;

            YoloNodePages *pages = &ref.node->pages;
            bool due = pages->refused || (ref.fd >= 0 && !ref.node->layer &&
                                          (pages->remote || !is_current(fs, ref.node, &seen)));
            if (due && !atomic_exchange(&pages->revalidating, true))
                yolo_workqueue_add(workqueue, g_memdup2(&ref, sizeof ref));
            else
                yolo_node_put(&ref);
        }
    }
    return NULL;
}

void
yolo_revalidate_start(YoloFs *fs)
{
    if (!yolo_thread_start("revalidate", run, fs))
        g_error("cannot watch open files for changes");
}
