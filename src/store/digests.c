#include "store/digests.h"

#include "base/io.h"
#include "store/binding.h"
#include "store/store.h"

/* The record is a binding of no blocks, whose source file is the image itself. */
void
yolo_digest_remember(const char *store, const char *name, uint64_t epoch,
                     const YoloFingerprint *file, const YoloDigest *digest)
{
    g_autofree YoloBinding *record = yolo_binding_new(0, 0, epoch, file);
    int64_t booted_at = yolo_boot_time_recall(store, name);
    g_auto(YoloFd) state = yolo_store_open_state(store, name, YOLO_STATE_DIGEST, true);

    yolo_binding_seal(record, sizeof *record, digest);
    if (state >= 0 && yolo_pwrite_all(state, record, sizeof *record, 0))
        yolo_boot_time_remember(store, name, booted_at);
}

bool
yolo_digest_recall(const char *store, const char *name, uint64_t epoch, const YoloFingerprint *file,
                   YoloDigest *digest)
{
    g_autofree YoloBinding *record = g_new0(YoloBinding, 1);
    g_auto(YoloFd) state = yolo_store_open_state(store, name, YOLO_STATE_DIGEST, false);

    if (state < 0 || yolo_pread_all(state, record, sizeof *record, 0) != sizeof *record)
        return false;
    record->state = YOLO_BINDING_KNOWN;
    *digest = record->image;
    return yolo_binding_is_sealed(record, sizeof *record, digest, 0) &&
           yolo_binding_applies(record, epoch, file);
}

void
yolo_boot_time_remember(const char *store, const char *name, int64_t time)
{
    g_auto(YoloFd) state = yolo_store_open_state(store, name, YOLO_STATE_DIGEST, false);
    struct timespec when = {time / G_USEC_PER_SEC, time % G_USEC_PER_SEC * 1000};

    if (state >= 0)
        futimens(state, (struct timespec[]){when, when});
}

int64_t
yolo_boot_time_recall(const char *store, const char *name)
{
    g_auto(YoloFd) state = yolo_store_open_state(store, name, YOLO_STATE_DIGEST, false);
    struct stat status;

    if (state < 0 || fstat(state, &status) < 0)
        return 0;
    return status.st_mtim.tv_sec * G_USEC_PER_SEC + status.st_mtim.tv_nsec / 1000;
}
