#include "cache/cache_thread.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/thread.h"
#include "cache/binder.h"
#include "cache/learnt.h"
#include "cache/loader.h"
#include "cache/locations.h"
#include "cache/pinning.h"
#include "cache/scan.h"
#include "store/digests.h"

enum {
    POLL_INTERVAL_US = G_USEC_PER_SEC,
    FRAMES_IDLE_US = 15 * G_USEC_PER_SEC,

    /* Keeps a file that is opened and written without pause from being compared without pause. */
    BIND_PAUSE_US = 50000,

    /* Between such steps, an image that has just been wanted is opened. */
    FRAMES_PER_STEP = 32,

    /* After this many have not fitted, the rest of a large store is not read to find out. */
    MAX_MISFITS = 8,

    MAX_PREFETCHED = 64,
};

typedef struct {
    YoloCache *cache;
    GHashTable *wants; /* kept until it is known of every image which paths want it */
    unsigned misfits;
    unsigned additions; /* of layers, as last seen */
    unsigned losses;
    unsigned descriptions; /* of images, as last seen */
    int64_t polled_at;
    int64_t bound_at;
} Upkeep;

static void
settle_if_filled(YoloCache *cache, YoloImageRecord *image)
{
    if (!yolo_loader_is_filling(image))
        yolo_images_settle(cache, image);
}

static bool
open_and_bind(YoloCache *cache, YoloImageRecord *image, YoloRoom room, GError **error)
{
    if (!yolo_loader_open(cache, image, room, error))
        return false;
    yolo_bind_due(cache, image->resident);
    yolo_placing_warm(cache, image);
    settle_if_filled(cache, image);
    return true;
}

static int64_t
wanted_at(const YoloImageRecord *image, GHashTable *wants)
{
    for (char **key = image->placing ? image->placing->keys : NULL; key && *key; key++) {
        const int64_t *time = g_hash_table_lookup(wants, *key);

        if (time)
            return *time;
    }
    return 0;
}

/* A boot that turns out to have an image wants it. */
static void
follow_sightings(YoloCache *cache, GHashTable *wants)
{
    g_autoptr(GHashTable) sightings = yolo_served_take_sightings(cache->served);
    GHashTableIter each;

    if (!sightings)
        return;
    g_hash_table_iter_init(&each, sightings);
    for (void *path, *value; g_hash_table_iter_next(&each, &path, &value);) {
        const YoloSighting *sighting = value;
        const int64_t *time = &sighting->booted_at;

        if (sighting->layers)
            yolo_finder_try_start(cache->finder, sighting->layers);
        else
            yolo_finder_try_file(cache->finder, path, &sighting->file);
        if (*time)
            g_hash_table_insert(wants, g_strdup(path), g_memdup2(time, sizeof *time));
    }
}

static void
open_wanted(YoloCache *cache, GHashTable *wants)
{
    g_autoptr(GPtrArray) images = yolo_images_list(cache);

    yolo_served_take_wants(cache->served, wants);
    for (guint i = 0; g_hash_table_size(wants) > 0 && i < images->len; i++) {
        YoloImageRecord *image = images->pdata[i];
        YoloUsage *usage = yolo_images_usage(image);
        int64_t time = wanted_at(image, wants);

        if (time == 0 || time == image->answered_want ||
            (image->state == YOLO_IMAGE_LOADING && !image->resident))
            continue;
        image->answered_want = time;
        usage->wanted_at = MAX(usage->wanted_at, time);
        usage->booted_at = MAX(usage->booted_at, time);
        if (image->state == YOLO_IMAGE_RESTING &&
            (image->stored <= cache->state->pool.capacity || cache->state->settings.on_ssd))
            open_and_bind(cache, image, (YoloRoom){.evict_before = time}, NULL);
    }
}

/* An opened image is served already, so opening comes before filling, unless it has to speculate.
 */
static bool
open_next_that_fits(YoloCache *cache, GPtrArray *images)
{
    for (guint i = 0; i < images->len; i++) {
        YoloImageRecord *image = images->pdata[i];

        if (image->state != YOLO_IMAGE_LOADING || image->resident)
            continue;
        if (!yolo_loader_is_sure_to_fit(cache, image))
            return false;
        open_and_bind(cache, image, (YoloRoom){0}, NULL);
        return true;
    }
    return false;
}

/* Goes on with the image that has waited longest. */
static bool
fill_next(YoloCache *cache, GPtrArray *images)
{
    for (guint i = images->len; i-- > 0;) {
        YoloImageRecord *image = images->pdata[i];

        if (!yolo_loader_is_filling(image))
            continue;
        if (yolo_loader_fill(cache, image, FRAMES_PER_STEP, NULL))
            settle_if_filled(cache, image);
        return true;
    }
    return false;
}

/* Evicts nothing. A worker also has to learn anew what wants the images that rest. */
static bool
open_next(Upkeep *upkeep, GPtrArray *images)
{
    for (guint i = 0; i < images->len; i++) {
        YoloImageRecord *image = images->pdata[i];
        YoloRoom room = {.speculate = upkeep->misfits < MAX_MISFITS};
        g_autoptr(GError) error = NULL;

        if (image->state == YOLO_IMAGE_LOADING) {
            open_and_bind(upkeep->cache, image, room, &error);
            upkeep->misfits += g_error_matches(error, G_IO_ERROR, G_IO_ERROR_NO_SPACE);
            return true;
        }
        if (image->state != YOLO_IMAGE_DAMAGED && !image->placing) {
            g_autoptr(YoloImage) reader = yolo_images_describe(upkeep->cache, image, &error);

            if (g_error_matches(error, G_IO_ERROR, G_IO_ERROR_TOO_MANY_OPEN_FILES))
                g_usleep(BIND_PAUSE_US);
            else if (!reader)
                yolo_images_unload(upkeep->cache, image, YOLO_IMAGE_DAMAGED, error->message);
            if (yolo_placing_prepare(upkeep->cache, image))
                yolo_images_reload(upkeep->cache, image);
            return true;
        }
    }
    return false;
}

static void
scan_store(YoloCache *cache)
{
    g_autoptr(GError) error = NULL;

    if (!yolo_images_rescan(cache, &error))
        g_warning("%s", error->message);
    cache->state->scanned = true;

    g_autoptr(GPtrArray) images = yolo_images_list_by_use(cache);
    g_autofree const char **names = g_new0(const char *, MAX_PREFETCHED + 1);
    for (guint i = 0; i < MIN(images->len, MAX_PREFETCHED); i++)
        names[i] = ((YoloImageRecord *)images->pdata[i])->name;
    yolo_store_prefetch(cache->state->store, names);
}

/* Returns whether there was anything to do. */
static bool
load_some(Upkeep *upkeep)
{
    YoloCache *cache = upkeep->cache;
    YOLO_LOCK_SCOPE(&cache->work);

    if (!cache->state->scanned)
        scan_store(cache);

    /* Until an image is opened, its file would be taken for a stranger and compared with others. */
    g_autoptr(GPtrArray) images = yolo_images_list_by_use(cache);
    if (yolo_served_is_opening(cache->served) && open_next_that_fits(cache, images))
        return true;
    follow_sightings(cache, upkeep->wants);
    open_wanted(cache, upkeep->wants);
    if (open_next_that_fits(cache, images) || fill_next(cache, images) || open_next(upkeep, images))
        return true;

    yolo_served_end_opening(cache->served);
    yolo_served_finish_seeking(cache->served);

    bool any_resting = false;
    for (guint i = 0; i < images->len; i++)
        any_resting |= ((YoloImageRecord *)images->pdata[i])->state == YOLO_IMAGE_RESTING;
    yolo_served_collect_wants(cache->served, any_resting);
    g_hash_table_remove_all(upkeep->wants);
    return false;
}

static bool
survey_some(YoloCache *cache)
{
    YOLO_LOCK_SCOPE(&cache->work);

    return yolo_survey_step(cache->survey);
}

/* Before anything is bound: a predecessor's members have the recorded paths. */
static void
place_adopted(YoloCache *cache)
{
    YOLO_LOCK_SCOPE(&cache->work);
    g_autoptr(GPtrArray) images = yolo_images_list(cache);

    for (guint i = 0; i < images->len; i++) {
        if (yolo_placing_prepare(cache, images->pdata[i]))
            yolo_images_reload(cache, images->pdata[i]);
    }
}

static void
bind_all_due(Upkeep *upkeep)
{
    YoloCache *cache = upkeep->cache;

    if (!yolo_served_take_any_due(cache->served))
        return;

    YOLO_LOCK_SCOPE(&cache->work);
    g_autoptr(GPtrArray) images = yolo_images_list(cache);
    for (guint i = 0; i < images->len; i++) {
        const YoloImageRecord *image = images->pdata[i];

        if (image->resident)
            yolo_bind_due(cache, image->resident);
    }
    upkeep->bound_at = g_get_monotonic_time();
}

static void
poll_image(YoloCache *cache, YoloImageRecord *image, bool layers_added, bool layers_lost)
{
    int64_t booted_at = yolo_images_usage(image)->booted_at;
    YoloResident *resident = image->resident;

    if (booted_at != image->noted_boot)
        yolo_boot_time_remember(cache->state->store, image->name, booted_at);
    image->noted_boot = booted_at;
    if (!resident)
        return;
    yolo_frames_rest(resident->frames, FRAMES_IDLE_US);

    if (image->placing->pins && !yolo_pin_set_is_current(image->placing->pins)) {
        image->placing->pinned_at = 0;
        layers_lost = true;
    }

    bool lost = layers_lost && yolo_placing_lost_a_layer(cache, image);
    if ((layers_lost || resident->missed_a_file) && yolo_placing_review(cache, image))
        yolo_images_reload(cache, image);
    resident->missed_a_file = false;
    if (lost)
        yolo_images_unload(cache, image, YOLO_IMAGE_RESTING, "one of its layers was removed");
    else if ((resident->on_ssd && yolo_frames_have_failed(resident->frames)) ||
             (image->pinned && !yolo_pinning_is_chosen(cache, image->placing->targets)))
        open_and_bind(cache, image, (YoloRoom){0}, NULL);
    else if (layers_added)
        yolo_placing_warm(cache, image);
    if (image->resident)
        yolo_loader_pin(cache, image);
}

static void
weed_metadata(YoloCache *cache, GPtrArray *images)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < images->len; i++) {
        const YoloImageRecord *image = images->pdata[i];

        if (image->resident)
            yolo_placing_list_roots(image, needed);
    }
    yolo_layers_keep_only(cache->layers, needed);
    cache->any_unloaded = false;
}

static void
poll_all(Upkeep *upkeep)
{
    YoloCache *cache = upkeep->cache;

    yolo_served_poll(cache->served);

    YOLO_LOCK_SCOPE(&cache->work);
    yolo_layers_poll(cache->layers);

    unsigned additions = yolo_layers_additions(cache->layers);
    unsigned losses = yolo_layers_losses(cache->layers);
    g_autoptr(GPtrArray) images = yolo_images_list(cache);
    for (guint i = 0; i < images->len; i++)
        poll_image(cache, images->pdata[i], additions != upkeep->additions,
                   losses != upkeep->losses);
    if (cache->any_unloaded)
        weed_metadata(cache, images);
    if (cache->state->settings.learn)
        yolo_learnt_collect(cache);
    if (upkeep->descriptions != cache->descriptions)
        yolo_placing_weed_sought(cache);
    yolo_survey_poll(cache->survey);
    upkeep->descriptions = cache->descriptions;
    upkeep->additions = additions;
    upkeep->losses = losses;
    upkeep->polled_at = g_get_monotonic_time();
}

static void
open_epochs(YoloCache *cache)
{
    YOLO_LOCK_SCOPE(&cache->work);

    yolo_epochs_open(&cache->state->epochs, cache->state->store, cache->source_fd);
}

static void *
run(void *cache)
{
    /* A new worker has no layer's metadata. */
    Upkeep upkeep = {.cache = cache, .additions = G_MAXUINT};

    open_epochs(upkeep.cache);
    yolo_pool_populate(upkeep.cache->pool);
    place_adopted(upkeep.cache);
    upkeep.wants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (;;) {
        while (load_some(&upkeep))
            continue;

        int64_t now = g_get_monotonic_time();
        int64_t wait = POLL_INTERVAL_US;

        /* A container that has brought a new layer is about to ask for its metadata. */
        if (now - upkeep.polled_at >= POLL_INTERVAL_US ||
            upkeep.additions != yolo_layers_additions(upkeep.cache->layers))
            poll_all(&upkeep);
        if (now - upkeep.bound_at >= BIND_PAUSE_US)
            bind_all_due(&upkeep);
        else
            wait = BIND_PAUSE_US;
        if (!survey_some(upkeep.cache))
            yolo_served_await(upkeep.cache->served, wait);
    }
    return NULL;
}

void
yolo_upkeep_start(YoloCache *cache)
{
    yolo_thread_start("cache", run, cache);
}
