#include "bind/bound_files_private.h"

#include "base/io.h"
#include "store/stable.h"

struct YoloTouch {
    YoloServedFile *file;
    int leased;
};

YoloTouch *
yolo_touch_begin(YoloServed *served, int fd)
{
    YoloFingerprint before;

    if (!yolo_fingerprint_take(fd, &before))
        return NULL;

    /* The check comes first: a served inode's number may have passed to a FIFO or a device. */
    yolo_served_check(served, &before);
    g_autoptr(YoloMap) map = yolo_served_map(served, &before);
    if (!map)
        return NULL;

    g_auto(YoloFd) leased = yolo_reopen(fd, O_RDONLY | O_NONBLOCK);
    bool unleased = leased < 0 || !yolo_quiet_hold(leased);
    if (!yolo_fingerprint_take(leased, &before) ||
        (unleased && !yolo_served_is_vouched_for(served, &before)))
        return NULL;

    YoloTouch *touch = NULL;
    pthread_rwlock_wrlock(&served->lock);
    YoloServedFile *file = g_hash_table_lookup(served->files, &before);
    if (file && file->map && !file->touched &&
        yolo_fingerprint_equal(&file->fingerprint, &before)) {
        file->touched = true;
        file->unleased = unleased;
        touch = g_new(YoloTouch, 1);
        *touch = (YoloTouch){yolo_served_file_ref(file), g_steal_fd(&leased)};
    }
    pthread_rwlock_unlock(&served->lock);
    return touch;
}

/* Moves the file and its bindings to `after`. Returns the members, each with its image held. */
static GPtrArray *
carry_over(YoloServedFile *file, const YoloFingerprint *after)
{
    GPtrArray *moved = g_ptr_array_new();

    pthread_rwlock_wrlock(&file->owner->lock);
    file->previous = file->fingerprint;
    file->fingerprint.modified = after->modified;
    file->fingerprint.changed = after->changed;
    file->touched = false;
    for (guint i = 0; i < file->members->len; i++) {
        YoloMember *member = file->members->pdata[i];

        if (member->binding->state == YOLO_BINDING_SERVED) {
            member->binding->fingerprint = file->fingerprint;
            yolo_resident_ref(member->resident);
            g_ptr_array_add(moved, member);
        }
    }
    pthread_rwlock_unlock(&file->owner->lock);
    return moved;
}

void
yolo_touch_end(YoloTouch *touch)
{
    g_autoptr(YoloServedFile) file = touch->file;
    g_auto(YoloFd) leased = touch->leased;
    struct statx status;

    g_free(touch);
    bool exists = yolo_stat(leased, "", &status) == 0 && status.stx_nlink > 0;
    YoloFingerprint after = exists ? yolo_fingerprint_of(&status) : (YoloFingerprint){0};
    if (!exists || !(yolo_quiet_held_through(leased, &after) ||
                     (file->unleased && yolo_fingerprint_same_data(&after, &file->fingerprint)))) {
        yolo_served_withdraw(file->owner, &file->fingerprint);
        return;
    }

    g_autoptr(GPtrArray) moved = carry_over(file, &after);
    yolo_close(&leased);
    for (guint i = 0; i < moved->len; i++) {
        const YoloMember *member = moved->pdata[i];

        yolo_served_remember(file->owner, member);
        yolo_resident_unref(member->resident);
    }
}
