/*
 * Which source files are served, and from what. This is all of the cache that requests touch.
 *
 * One lock guards it and the guarded parts of every member, and is never held across I/O. A file
 * is entered before it is examined, and a writer opens its descriptor before it calls
 * yolo_served_withdraw(). So either the binder's lease meets the writer, or the writer meets the
 * binder's entry.
 */
#pragma once

#include "base/descriptors.h"
#include "bind/map.h"

typedef struct YoloServed YoloServed;

/* `store` is borrowed. */
YoloServed *yolo_served_new(const char *store, YoloDescriptors *descriptors);

/* For requests. Only the device, inode and birth of `file` matter unless it is called `seen`. */

/* What may be served of the file, or NULL. */
YoloMap *yolo_served_map(YoloServed *served, const YoloFingerprint *file);

/*
 * A new mount first opens its store's images, which takes a few reads each. Boots that began with
 * it would bury those under their own misses, so reads wait here for that, but not for long.
 */
void yolo_served_await_opening(YoloServed *served);

/* Stops serving the file unless this is the version that was bound. */
void yolo_served_check(YoloServed *served, const YoloFingerprint *seen);

/* For a file on a mount inside the source: stops serving it if that has been mounted anew. */
void yolo_served_check_mount(YoloServed *served, const YoloFingerprint *file, uint64_t instance);

typedef enum {
    YOLO_COVER_NONE,
    YOLO_COVER_SAME_SIZE, /* as a recorded file, so it may turn out to be a copy */
    YOLO_COVER_NAMED,     /* by an image, for all that is known yet */
} YoloCover;

/*
 * Has the images with blocks for `path` bound if they are not, and for a boot notes that they are
 * wanted. Without a `file` it is a layer, which wants the images that it is the top layer of.
 *
 * Returns whether an image in the store has blocks for it, or may turn out to have.
 */
YoloCover yolo_served_notice(YoloServed *served, const YoloFingerprint *file, const char *path,
                             bool booting);

/* Charges misses to the loaded images that have blocks for `path`, and serve none of them. */
void yolo_served_count_misses(YoloServed *served, const char *path, uint64_t bytes);

/* Has images looked for, in the background, that were recorded on these layers by other names. */
void yolo_served_notice_start(YoloServed *served, const char *const *layers);

/* The first paths in the layers that this top layer's images name. */
GStrv yolo_served_touched(YoloServed *served, const char *top_layer);

/* Stops serving the file, which is about to be written. */
void yolo_served_withdraw(YoloServed *served, const YoloFingerprint *file);

/*
 * For a file, open as `fd`, that the kernel is about to open for writing on a caller's behalf. No
 * lease can be had from then on, so this notes that it is quiet now: for as long as its size and
 * mtime stay, it has not been written, and may be bound and touched. Returns false if that is not
 * known. The caller checks the fingerprint before every hit.
 */
bool yolo_served_vouch(YoloServed *served, int fd, const YoloFingerprint *seen);
void yolo_served_end_vouch(YoloServed *served, const YoloFingerprint *file);

/*
 * Brackets a call that changes a file's ctime and not its data, so that its bindings carry over to
 * the new fingerprint. Writers wait meanwhile. `fd` may be O_PATH. NULL if there is nothing to do.
 */
typedef struct YoloTouch YoloTouch;
YoloTouch *yolo_touch_begin(YoloServed *served, int fd);
void yolo_touch_end(YoloTouch *touch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloTouch, yolo_touch_end)

/* For the rest of the cache, of which only one thread at a time adds, removes and binds. */

/* The second comes before any lengthy work, and before any block is in RAM. */
void yolo_served_begin_opening(YoloServed *served);
void yolo_served_end_opening(YoloServed *served);
bool yolo_served_is_opening(const YoloServed *served);

/* Members that a predecessor served are served at once, and all are due. */
void yolo_served_add(YoloServed *served, YoloResident *resident);
void yolo_served_remove(YoloServed *served, YoloResident *resident);

/* Has the member bound to the file at `path` from now on, or to none. */
void yolo_served_move(YoloServed *served, YoloMember *member, const char *path);

void yolo_served_set_tops(YoloServed *served, YoloResident *resident, GStrv tops);

/* Files of this size may be what an image was recorded of, so their opens are sightings. */
void yolo_served_seek_size(YoloServed *served, uint64_t size);

/* Some image, loaded or not, is or was for the file or layer at this path. */
void yolo_served_seek_path(YoloServed *served, const char *path);

/* Takes these two sets, of GSIZE_TO_POINTER() and of strings, in place of all that was sought. */
void yolo_served_seek_only(YoloServed *served, GHashTable *sizes, GHashTable *paths);

/* Says that the sizes and the paths of every image in the store are sought by now. */
void yolo_served_finish_seeking(YoloServed *served);

/* A file that was opened and is not served, or a container's start. */
typedef struct {
    YoloFingerprint file;
    GStrv layers;      /* NULL for a file */
    int64_t booted_at; /* 0 if it was no boot */
} YoloSighting;

/* Those since the last call, by the path of the file or the top layer; or NULL. */
GHashTable *yolo_served_take_sightings(YoloServed *served);

/* As yolo_quiet_await(), but a file that is vouched for may have writers. */
bool yolo_served_await_quiet(YoloServed *served, int fd, const YoloFingerprint *seen,
                             GError **error);

/* Clears the member's being due, and returns whether it was. */
bool yolo_served_take_due(YoloServed *served, YoloMember *member);

/* Whether any member may have become due since the last call. */
bool yolo_served_take_any_due(YoloServed *served);

/* Whether to keep the paths that are booted, for images that are not loaded. At first it does. */
void yolo_served_collect_wants(YoloServed *served, bool collect);

/* Moves those paths to `wants`, which frees its keys and values, each with its int64_t time. */
void yolo_served_take_wants(YoloServed *served, GHashTable *wants);

/* Waits until a member is due, a path is wanted or there is a sighting, for at most this long. */
void yolo_served_await(YoloServed *served, int64_t microseconds);

typedef enum {
    YOLO_CLAIM_SERVED,  /* the member serves this version of the file already */
    YOLO_CLAIM_KNOWN,   /* its binding applies */
    YOLO_CLAIM_UNKNOWN, /* it has to be compared */
} YoloClaim;

typedef struct {
    uint64_t epoch;
    uint64_t inner_mount; /* its filesystem's instance if that is mounted inside the source, or 0 */
} YoloFileHome;

/* Enters the file, open as `fd`. Unless it is served, one of the next two calls must follow. */
YoloClaim yolo_served_claim(YoloServed *served, YoloMember *member, int fd, YoloFileHome home,
                            const YoloFingerprint *seen);

/* Serves the member, unless the file was withdrawn since the claim. */
bool yolo_served_publish(YoloServed *served, YoloMember *member);

/* Stops serving the member, and notes why. It stays due if it was busy, or for want of descriptors.
 */
void yolo_served_give_up(YoloServed *served, YoloMember *member, const GError *why);

/* Replaces the binding of a member that is not served, here and in the store. */
void yolo_served_learn(YoloServed *served, YoloMember *member, YoloBinding *binding);

/* Lets go of the files that have changed or been deleted, without reading the disk. */
void yolo_served_poll(YoloServed *served);

typedef struct {
    uint32_t bound_files;
    uint32_t bound_blocks;
    char *reason; /* why the first file that is not wholly served is not; the caller frees it */
} YoloServedSummary;

YoloServedSummary yolo_served_summarize(YoloServed *served, const YoloResident *resident);
