#include "bind/bound_files_private.h"

#include "base/io.h"
#include "store/stable.h"

struct YoloRetime {
    YoloBoundFile *file;
    int leased;
};

YoloRetime *
yolo_retime_begin(YoloBoundFiles *bound_files, int fd)
{
    YoloFingerprint before;

    if (!yolo_fingerprint_take(fd, &before))
        return NULL;

    /* The check comes first: a served inode's number may have passed to a FIFO or a device. */
    yolo_bound_check(bound_files, &before);
    g_autoptr(YoloMap) map = yolo_bound_map(bound_files, &before);
    if (!map)
        return NULL;

    g_auto(YoloFd) leased = yolo_reopen(fd, O_RDONLY | O_NONBLOCK);
    bool unleased = leased < 0 || !yolo_stable_hold(leased);
    if (!yolo_fingerprint_take(leased, &before) ||
        (unleased && !yolo_bound_is_assumed_unwritten(bound_files, &before)))
        return NULL;

    YoloRetime *retime = NULL;
    pthread_rwlock_wrlock(&bound_files->lock);
    YoloBoundFile *file = g_hash_table_lookup(bound_files->files, &before);
    if (file && file->map && !file->retiming &&
        yolo_fingerprint_equal(&file->fingerprint, &before)) {
        file->retiming = true;
        file->unleased = unleased;
        retime = g_new(YoloRetime, 1);
        *retime = (YoloRetime){yolo_bound_file_ref(file), g_steal_fd(&leased)};
    }
    pthread_rwlock_unlock(&bound_files->lock);
    return retime;
}

/* Moves the file and its bindings to `after`. Returns the loaded files, each with its image held.
 */
static GPtrArray *
carry_over(YoloBoundFile *file, const YoloFingerprint *after)
{
    GPtrArray *moved = g_ptr_array_new();

    pthread_rwlock_wrlock(&file->owner->lock);
    file->previous = file->fingerprint;
    file->fingerprint.modified = after->modified;
    file->fingerprint.changed = after->changed;
    file->retiming = false;
    for (guint i = 0; i < file->loaded_files->len; i++) {
        YoloLoadedFile *loaded_file = file->loaded_files->pdata[i];

        if (loaded_file->binding->state == YOLO_BINDING_SERVED) {
            loaded_file->binding->fingerprint = file->fingerprint;
            yolo_loaded_image_ref(loaded_file->loaded);
            g_ptr_array_add(moved, loaded_file);
        }
    }
    pthread_rwlock_unlock(&file->owner->lock);
    return moved;
}

void
yolo_retime_end(YoloRetime *retime)
{
    g_autoptr(YoloBoundFile) file = retime->file;
    g_auto(YoloFd) leased = retime->leased;
    struct statx status;

    g_free(retime);
    bool exists = yolo_stat(leased, "", &status) == 0 && status.stx_nlink > 0;
    YoloFingerprint after = exists ? yolo_fingerprint_of(&status) : (YoloFingerprint){0};
    if (!exists || !(yolo_stable_held_through(leased, &after) ||
                     (file->unleased && yolo_fingerprint_same_data(&after, &file->fingerprint)))) {
        yolo_bound_invalidate(file->owner, &file->fingerprint);
        return;
    }

    g_autoptr(GPtrArray) moved = carry_over(file, &after);
    yolo_close(&leased);
    for (guint i = 0; i < moved->len; i++) {
        const YoloLoadedFile *loaded_file = moved->pdata[i];

        yolo_bound_remember(file->owner, loaded_file);
        yolo_loaded_image_unref(loaded_file->loaded);
    }
}
