/* Files that are open for writing where yolofs cannot see the writes, and have had none yet. */
#include "bind/bound_files_private.h"

#include "store/stable.h"

/* Waiting a clock tick at each open would slow programs that reopen small files all the time. */
enum {
    WORTH_A_WAIT = 1 << 20
};

bool
yolo_served_is_vouched_for(YoloServed *served, const YoloFingerprint *seen)
{
    pthread_rwlock_rdlock(&served->lock);
    const YoloFingerprint *then = g_hash_table_lookup(served->vouched, seen);
    bool unwritten = then && yolo_fingerprint_same_data(then, seen);
    pthread_rwlock_unlock(&served->lock);
    return unwritten;
}

static bool
is_bound(YoloServed *served, const YoloFingerprint *seen)
{
    pthread_rwlock_rdlock(&served->lock);
    const YoloServedFile *file = g_hash_table_lookup(served->files, seen);
    bool bound = file && file->map && yolo_fingerprint_same_data(&file->fingerprint, seen);
    pthread_rwlock_unlock(&served->lock);
    return bound;
}

static bool
is_quiet(int fd, const YoloFingerprint *seen)
{
    return seen->size < WORTH_A_WAIT
               ? yolo_quiet_now(fd, seen)
               : yolo_quiet_lacks_writer(fd) && yolo_quiet_await(fd, seen, NULL);
}

bool
yolo_served_vouch(YoloServed *served, int fd, const YoloFingerprint *seen)
{
    if (yolo_served_is_vouched_for(served, seen))
        return true;
    if (!yolo_filesystem_dates_mapped_writes(fd) || !(is_bound(served, seen) || is_quiet(fd, seen)))
        return false;
    pthread_rwlock_wrlock(&served->lock);
    g_hash_table_add(served->vouched, g_memdup2(seen, sizeof *seen));
    pthread_rwlock_unlock(&served->lock);
    return true;
}

void
yolo_served_end_vouch(YoloServed *served, const YoloFingerprint *file)
{
    pthread_rwlock_wrlock(&served->lock);
    g_hash_table_remove(served->vouched, file);
    pthread_rwlock_unlock(&served->lock);
}

bool
yolo_served_await_quiet(YoloServed *served, int fd, const YoloFingerprint *seen, GError **error)
{
    g_autoptr(GError) why = NULL;

    if (yolo_quiet_await(fd, seen, &why) || yolo_served_is_vouched_for(served, seen))
        return true;
    g_propagate_error(error, g_steal_pointer(&why));
    return false;
}
