/* Files that are open for writing where yolofs cannot see the writes, and have had none yet. */
#include "bind/bound_files_private.h"

#include "store/stable.h"

/* Waiting a clock tick at each open would slow programs that reopen small files all the time. */
enum {
    WORTH_A_WAIT = 1 << 20
};

bool
yolo_bound_is_assumed_unwritten(YoloBoundFiles *bound_files, const YoloFingerprint *seen)
{
    pthread_rwlock_rdlock(&bound_files->lock);
    const YoloFingerprint *then = g_hash_table_lookup(bound_files->assumed_unwritten, seen);
    bool unwritten = then && yolo_fingerprint_same_data(then, seen);
    pthread_rwlock_unlock(&bound_files->lock);
    return unwritten;
}

static bool
is_bound(YoloBoundFiles *bound_files, const YoloFingerprint *seen)
{
    pthread_rwlock_rdlock(&bound_files->lock);
    const YoloBoundFile *file = g_hash_table_lookup(bound_files->files, seen);
    bool bound = file && file->map && yolo_fingerprint_same_data(&file->fingerprint, seen);
    pthread_rwlock_unlock(&bound_files->lock);
    return bound;
}

static bool
is_stable(int fd, const YoloFingerprint *seen)
{
    return seen->size < WORTH_A_WAIT
               ? yolo_stable_now(fd, seen)
               : yolo_stable_lacks_writer(fd) && yolo_stable_await(fd, seen, NULL);
}

bool
yolo_bound_assume_unwritten(YoloBoundFiles *bound_files, int fd, const YoloFingerprint *seen)
{
    if (yolo_bound_is_assumed_unwritten(bound_files, seen))
        return true;
    if (!yolo_filesystem_dates_mapped_writes(fd) ||
        !(is_bound(bound_files, seen) || is_stable(fd, seen)))
        return false;
    pthread_rwlock_wrlock(&bound_files->lock);
    g_hash_table_add(bound_files->assumed_unwritten, g_memdup2(seen, sizeof *seen));
    pthread_rwlock_unlock(&bound_files->lock);
    return true;
}

void
yolo_bound_end_assumption(YoloBoundFiles *bound_files, const YoloFingerprint *file)
{
    pthread_rwlock_wrlock(&bound_files->lock);
    g_hash_table_remove(bound_files->assumed_unwritten, file);
    pthread_rwlock_unlock(&bound_files->lock);
}

bool
yolo_bound_await_stable(YoloBoundFiles *bound_files, int fd, const YoloFingerprint *seen,
                        GError **error)
{
    g_autoptr(GError) why = NULL;

    if (yolo_stable_await(fd, seen, &why) || yolo_bound_is_assumed_unwritten(bound_files, seen))
        return true;
    g_propagate_error(error, g_steal_pointer(&why));
    return false;
}
