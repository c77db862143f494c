#include "cache/matcher.h"

#include "base/io.h"
#include "base/listing.h"
#include "cache/locations.h"
#include "store/stable.h"

#include <string.h>
#include <xxhash.h>

enum {
    /* Variants of one base can all have the same hint, and each would cost a comparison. */
    IMAGES_PER_FILE = 4,
    MAX_TRIED = 65536,
};

typedef struct {
    YoloImageRecord *image;
    YoloTarget *target;
    double likeness;
} Seeker;

struct YoloFinder {
    YoloCache *cache;
    unsigned descriptions; /* the cache's count when the tables were made */
    GHashTable *by_size;   /* of a file, to an array of Seeker */
    GHashTable *by_path;   /* of a layer's first clue, to an array of Seeker */
    GHashTable *ways;      /* the directories above those paths */
    GHashTable *tried;     /* hashes of a path and a fingerprint */
};

YoloFinder *
yolo_finder_new(YoloCache *cache)
{
    YoloFinder *finder = g_new(YoloFinder, 1);
    GDestroyNotify unref = (GDestroyNotify)g_array_unref;

    *finder = (YoloFinder){
        .cache = cache,
        .by_size = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, unref),
        .by_path = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, unref),
        .ways = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .tried = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
    };
    return finder;
}

static YoloClue *
first_clue(const YoloTarget *target)
{
    return &g_array_index(target->clues, YoloClue, 0);
}

static void
enlist(GHashTable *table, const void *key, size_t key_size, Seeker seeker)
{
    GArray *seekers = g_hash_table_lookup(table, key);

    if (!seekers) {
        seekers = g_array_new(FALSE, FALSE, sizeof seeker);
        g_hash_table_insert(table, g_memdup2(key, key_size), seekers);
    }
    g_array_append_val(seekers, seeker);
}

static void
add_seeker(YoloFinder *finder, Seeker seeker)
{
    const YoloClue *clue = first_clue(seeker.target);

    if (!seeker.target->is_layer) {
        enlist(finder->by_size, &clue->size, sizeof clue->size, seeker);
        return;
    }
    enlist(finder->by_path, clue->path, strlen(clue->path) + 1, seeker);
    for (const char *slash = clue->path; (slash = strchr(slash, '/')); slash++)
        g_hash_table_add(finder->ways, g_strndup(clue->path, (size_t)(slash - clue->path)));
}

static void
update(YoloFinder *finder)
{
    if (finder->descriptions == finder->cache->descriptions)
        return;

    g_autoptr(GPtrArray) images = yolo_images_list(finder->cache);
    finder->descriptions = finder->cache->descriptions;
    g_hash_table_remove_all(finder->by_size);
    g_hash_table_remove_all(finder->by_path);
    g_hash_table_remove_all(finder->ways);
    g_hash_table_remove_all(finder->tried);
    for (guint i = 0; i < images->len; i++) {
        YoloImageRecord *image = images->pdata[i];
        YoloTargets *targets = yolo_placing_sought(image);

        if (yolo_placing_prepare(finder->cache, image))
            yolo_images_reload(finder->cache, image);
        for (uint32_t n = 0; targets && n < targets->count; n++) {
            YoloTarget *target = &targets->all[n];

            if (target->clues->len > 0)
                add_seeker(finder, (Seeker){image, target, 0});
        }
    }
}

bool
yolo_finder_seeks_files(YoloFinder *finder)
{
    update(finder);
    return g_hash_table_size(finder->by_size) > 0;
}

bool
yolo_finder_seeks_layers(YoloFinder *finder)
{
    update(finder);
    return g_hash_table_size(finder->by_path) > 0;
}

static uint64_t
attempt_at(const char *path, const YoloFingerprint *seen)
{
    return XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(seen, sizeof *seen));
}

static void
note_tried(YoloFinder *finder, uint64_t attempt)
{
    if (g_hash_table_size(finder->tried) == MAX_TRIED)
        g_hash_table_remove_all(finder->tried);
    g_hash_table_add(finder->tried, g_memdup2(&attempt, sizeof attempt));
}

static void
place(YoloFinder *finder, const Seeker *seeker, const char *path)
{
    YoloTargets *targets = seeker->image->placing->targets;

    /* If it was renamed, its old row is free, and has its binding. */
    yolo_target_review(targets, seeker->target, finder->cache->source_fd);
    yolo_target_add_place(targets, seeker->target, finder->cache->source_fd, path);
    if (yolo_placing_commit(finder->cache, seeker->image))
        yolo_images_reload(finder->cache, seeker->image);
}

/* Whether an image was recorded of this very name. Those of other files then leave it alone. */
static bool
has_its_own(const GArray *seekers, const char *path)
{
    for (guint i = 0; i < seekers->len; i++) {
        const YoloTarget *target = g_array_index(seekers, Seeker, i).target;

        if (g_str_equal(target->recorded, path) && yolo_target_is_at(target, path))
            return true;
    }
    return false;
}

static char *
image_path(const YoloFinder *finder, const Seeker *seeker)
{
    return yolo_store_path(finder->cache->state->store, seeker->image->name);
}

static int
compare_likeness(const void *left, const void *right)
{
    const Seeker *a = left;
    const Seeker *b = right;

    return (a->likeness < b->likeness) - (a->likeness > b->likeness);
}

static void
keep_likest(const YoloFinder *finder, GArray *fitting, int fd)
{
    for (guint i = 0; i < fitting->len; i++) {
        Seeker *seeker = &g_array_index(fitting, Seeker, i);
        g_autofree char *image = image_path(finder, seeker);

        seeker->likeness = yolo_clue_likeness(first_clue(seeker->target), image, fd);
    }
    g_array_sort(fitting, compare_likeness);
    g_array_set_size(fitting, IMAGES_PER_FILE);
}

void
yolo_finder_try_file(YoloFinder *finder, const char *path, const YoloFingerprint *seen)
{
    update(finder);

    const GArray *seekers = g_hash_table_lookup(finder->by_size, &seen->size);
    uint64_t attempt = attempt_at(path, seen);
    if (!seekers || g_hash_table_contains(finder->tried, &attempt))
        return;

    YoloFingerprint now;
    g_auto(YoloFd) fd = yolo_quiet_open(finder->cache->source_fd, path, &now, NULL);
    if (fd < 0 || !yolo_quiet_await(fd, &now, NULL))
        return;

    g_autoptr(GArray) fitting = g_array_new(FALSE, FALSE, sizeof(Seeker));
    YoloCandidate candidate = {.fd = fd};
    bool taken = has_its_own(seekers, path);
    bool any_new = false;
    for (guint i = 0; i < seekers->len; i++) {
        const Seeker *seeker = &g_array_index(seekers, Seeker, i);
        YoloClue *clue = first_clue(seeker->target);
        g_autofree char *image = image_path(finder, seeker);
        bool there = yolo_target_is_at(seeker->target, path);

        if (taken && yolo_target_is_placed(seeker->target))
            continue;
        if (there ||
            (yolo_clue_begins_alike(clue, image, &candidate) && yolo_clue_fits(clue, fd))) {
            g_array_append_val(fitting, *seeker);
            any_new |= !there;
        }
    }
    if (any_new && fitting->len > IMAGES_PER_FILE)
        keep_likest(finder, fitting, fd);
    for (guint i = 0; any_new && i < fitting->len; i++)
        place(finder, &g_array_index(fitting, Seeker, i), path);
    note_tried(finder, attempt);
}

static bool
try_seekers(YoloFinder *finder, const GArray *seekers, const char *layer)
{
    bool found = false;

    for (guint i = 0; seekers && i < seekers->len; i++) {
        const Seeker *seeker = &g_array_index(seekers, Seeker, i);

        if (!yolo_target_is_at(seeker->target, layer) &&
            yolo_target_fits(seeker->target, finder->cache->source_fd, layer))
            place(finder, seeker, layer);
        found |= yolo_target_is_at(seeker->target, layer);
    }
    return found;
}

bool
yolo_finder_try_layer(YoloFinder *finder, const char *path)
{
    GQueue ways = G_QUEUE_INIT;
    bool found = false;

    if (yolo_finder_seeks_layers(finder))
        g_queue_push_tail(&ways, g_strdup(""));
    while (ways.length > 0) {
        g_autofree char *way = g_queue_pop_head(&ways);
        g_autofree char *directory = g_build_filename(path, way, NULL);
        g_autoptr(YoloListing) listing = yolo_listing_open(finder->cache->source_fd, directory);

        for (const struct dirent *entry; (entry = yolo_listing_next(listing));) {
            g_autofree char *inside = g_build_filename(way, entry->d_name, NULL);

            found |= try_seekers(finder, g_hash_table_lookup(finder->by_path, inside), path);
            if (g_hash_table_contains(finder->ways, inside))
                g_queue_push_tail(&ways, g_steal_pointer(&inside));
        }
    }
    return found;
}

/* An image of several containers lists the first one's layers first. */
static bool
lines_up(const YoloTargets *targets, char *const *layers, uint32_t count)
{
    if (!targets->lead || count > targets->layer_count || targets->lead >= targets->all + count)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (targets->all[i].clues->len > 0 && !yolo_target_is_at(&targets->all[i], layers[i]))
            return false;
    }
    return true;
}

/* Siblings on one base line up too, and must not push out the layer that was recorded. */
static void
add_by_order(YoloTargets *targets, YoloTarget *target, int source_fd, const char *path)
{
    yolo_target_review(targets, target, source_fd);
    if (!yolo_target_is_placed(target) && yolo_target_path(targets, target, 0))
        yolo_target_add_place(targets, target, source_fd, target->recorded);
    yolo_target_add_place(targets, target, source_fd, path);
}

/* Returns whether any image lines up. */
static bool
place_by_order(YoloFinder *finder, char *const *layers)
{
    g_autoptr(GPtrArray) images = yolo_images_list(finder->cache);
    uint32_t count = g_strv_length((char **)layers);
    bool any = false;

    for (guint i = 0; i < images->len; i++) {
        YoloImageRecord *image = images->pdata[i];
        YoloTargets *targets = yolo_placing_sought(image);

        if (!targets || !lines_up(targets, layers, count))
            continue;
        for (uint32_t n = 0; n < count; n++) {
            if (!yolo_target_is_at(&targets->all[n], layers[n]))
                add_by_order(targets, &targets->all[n], finder->cache->source_fd, layers[n]);
        }
        if (yolo_placing_commit(finder->cache, image))
            yolo_images_reload(finder->cache, image);
        any = true;
    }
    return any;
}

void
yolo_finder_try_start(YoloFinder *finder, char *const *layers)
{
    if (!yolo_finder_seeks_layers(finder))
        return;

    g_auto(YoloFd) top = yolo_open_beneath(finder->cache->source_fd, layers[0]);
    YoloFingerprint seen = {0};
    yolo_fingerprint_take(top, &seen);

    uint64_t attempt = attempt_at(layers[0], &seen);
    if (g_hash_table_contains(finder->tried, &attempt))
        return;
    note_tried(finder, attempt);

    /* A start that has its image must not share the disk with a search. */
    if (place_by_order(finder, layers))
        return;
    for (char *const *layer = layers; *layer; layer++)
        yolo_finder_try_layer(finder, *layer);
    place_by_order(finder, layers);
}
