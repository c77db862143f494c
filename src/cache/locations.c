#include "cache/locations.h"

#include "base/error.h"
#include "base/io.h"
#include "base/lock.h"
#include "cache/learnt.h"

void
yolo_placing_free(YoloPlacing *placing)
{
    yolo_targets_free(placing->targets);
    g_strfreev(placing->keys);
    g_strfreev(placing->found);
    g_hash_table_unref(placing->moves);
    g_free(placing);
}

static void
add_paths(GStrvBuilder *paths, const YoloTargets *targets, const YoloTarget *target)
{
    for (uint32_t row = 0; row < YOLO_MAX_PLACES; row++) {
        const char *path = yolo_target_path(targets, target, row);

        if (path)
            g_strv_builder_add(paths, path);
    }
}

static GStrv
list_keys(const YoloTargets *targets, bool absent)
{
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    const YoloTarget *top = targets->all;

    for (uint32_t i = 0; targets->layer_count == 0 && i < targets->count; i++)
        add_paths(keys, targets, &targets->all[i]);
    if (targets->layer_count > 0 && !absent) {
        add_paths(keys, targets, top);

        /* A top layer that gave no data is known only once a container has started on it. */
        if (targets->lead && !yolo_target_path(targets, top, 0))
            add_paths(keys, targets, targets->lead);
    }
    return g_strv_builder_end(keys);
}

static uint64_t
size_of(const YoloTarget *file)
{
    return g_array_index(file->clues, YoloClue, 0).size;
}

/* Renews what is read without `work`. */
static void
publish(YoloCache *cache, YoloPlacing *placing, bool absent)
{
    const YoloTargets *targets = placing->targets;
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    YOLO_LOCK_SCOPE(&cache->lock);

    g_hash_table_remove_all(placing->moves);
    for (uint32_t i = 0; i < targets->count; i++) {
        const YoloTarget *target = &targets->all[i];

        yolo_served_seek_path(cache->served, target->recorded);
        for (guint row = 0; row < target->places->len; row++) {
            const char *path = g_array_index(target->places, YoloPlace, row).path;

            if (!path || g_str_equal(path, target->recorded))
                continue;
            g_strv_builder_add(found, path);
            yolo_served_seek_path(cache->served, path);
            if (!yolo_target_is_at(target, target->recorded) &&
                !g_hash_table_contains(placing->moves, target->recorded))
                g_hash_table_insert(placing->moves, target->recorded, g_strdup(path));
        }
    }
    g_strfreev(placing->keys);
    g_strfreev(placing->found);
    placing->keys = list_keys(targets, absent);
    placing->found = g_strv_builder_end(found);
    placing->absent = absent;
}

void
yolo_placing_describe(YoloCache *cache, YoloImageRecord *image, const YoloImageIndex *index,
                      uint64_t checksum)
{
    if (image->placing && image->placing->targets->checksum == checksum)
        return;

    YoloPlacing *placing = g_new0(YoloPlacing, 1);
    YoloTargets *targets = placing->targets = yolo_targets_new(index, checksum);
    placing->moves = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    placing->learnt =
        targets->count > 0 && yolo_learnt_is_name(cache, image->name, targets->all->recorded);
    publish(cache, placing, false);
    for (uint32_t i = targets->layer_count; !placing->learnt && i < targets->count; i++)
        yolo_served_seek_size(cache->served, size_of(&targets->all[i]));

    YOLO_LOCK_SCOPE(&cache->lock);
    image->placing = placing;
    g_hash_table_insert(cache->placings, image, placing);
    cache->descriptions++;
}

YoloTargets *
yolo_placing_sought(const YoloImageRecord *image)
{
    return image->placing && !image->placing->learnt ? image->placing->targets : NULL;
}

void
yolo_placing_weed_sought(YoloCache *cache)
{
    GHashTable *sizes = g_hash_table_new(NULL, NULL);
    GHashTable *paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    GHashTableIter each;

    g_hash_table_iter_init(&each, cache->placings);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        const YoloPlacing *placing = value;

        for (char **path = placing->found; *path; path++)
            g_hash_table_add(paths, g_strdup(*path));
        for (uint32_t i = 0; i < placing->targets->count; i++) {
            const YoloTarget *target = &placing->targets->all[i];

            g_hash_table_add(paths, g_strdup(target->recorded));
            if (!target->is_layer && !placing->learnt)
                g_hash_table_add(sizes, GSIZE_TO_POINTER(size_of(target)));
        }
    }
    yolo_served_seek_only(cache->served, sizes, paths);
}

static bool
is_absent(const YoloCache *cache, const YoloTargets *targets)
{
    const YoloTarget *lead = targets->lead;

    if (lead) {
        const YoloClue *clue = &g_array_index(lead->clues, YoloClue, 0);
        g_autofree char *file = g_build_filename(lead->recorded, clue->path, NULL);

        return !yolo_target_is_placed(lead) &&
               (yolo_is_missing_beneath(cache->source_fd, targets->all->recorded) ||
                yolo_is_missing_beneath(cache->source_fd, file));
    }
    if (targets->layer_count > 0)
        return yolo_is_missing_beneath(cache->source_fd, targets->all->recorded);
    for (uint32_t i = 0; i < targets->count; i++) {
        if (yolo_target_is_placed(&targets->all[i]) ||
            !yolo_is_missing_beneath(cache->source_fd, targets->all[i].recorded))
            return false;
    }
    return targets->count > 0 && !targets->has_more_files;
}

static void
apply_to_file(YoloCache *cache, YoloResident *resident, const YoloTargets *targets,
              const YoloTarget *target, uint32_t file)
{
    for (uint32_t row = 0; row < YOLO_MAX_PLACES; row++) {
        const char *place = yolo_target_path(targets, target, row);
        const char *rest = target->is_layer ? resident->index->files[file].path : NULL;
        g_autofree char *path = place ? g_build_filename(place, rest, NULL) : NULL;

        while (path && row >= resident->row_count)
            yolo_resident_add_row(resident, cache->state->store);
        if (row < resident->row_count)
            yolo_served_move(cache->served, &resident->rows[row][file], path);
    }
}

void
yolo_placing_apply(YoloCache *cache, YoloImageRecord *image)
{
    const YoloTargets *targets = image->placing->targets;
    YoloResident *resident = image->resident;
    uint32_t next = targets->layer_count;

    for (uint32_t file = 0; file < resident->index->file_count; file++) {
        uint32_t root = resident->index->files[file].root;

        if (root || next < targets->count)
            apply_to_file(cache, resident, targets, &targets->all[root ? root - 1 : next++], file);
    }
    if (targets->layer_count > 0)
        yolo_served_set_tops(cache->served, resident, image->placing->keys);
    image->placing->rehearsed = false;
    image->placing->pinned_at = 0;
}

/* Returns whether the image is to be reloaded. */
static bool
put_into_effect(YoloCache *cache, YoloImageRecord *image)
{
    YoloTargets *targets = image->placing->targets;

    if (targets->changed)
        yolo_targets_remember(targets, cache->state->store, image->name);
    publish(cache, image->placing, is_absent(cache, targets));
    if (image->resident)
        yolo_placing_apply(cache, image);

    bool reload = !image->resident && targets->gained && image->state == YOLO_IMAGE_RESTING &&
                  !image->placing->absent;
    targets->changed = targets->gained = false;
    return reload;
}

bool
yolo_placing_commit(YoloCache *cache, YoloImageRecord *image)
{
    if (!image->placing->targets->changed)
        return false;

    bool reload = put_into_effect(cache, image);
    if (image->resident)
        yolo_placing_warm(cache, image);
    return reload;
}

bool
yolo_placing_review(YoloCache *cache, YoloImageRecord *image)
{
    YoloPlacing *placing = image->placing;
    YoloTargets *targets = placing->targets;
    bool first = !placing->prepared;

    if (first)
        yolo_targets_recall(targets, cache->state->store, image->name);
    placing->prepared = true;
    for (uint32_t i = 0; i < targets->count; i++)
        yolo_target_review(targets, &targets->all[i], cache->source_fd);
    return (first || targets->changed) && put_into_effect(cache, image);
}

bool
yolo_placing_prepare(YoloCache *cache, YoloImageRecord *image)
{
    return image->placing && !image->placing->prepared && yolo_placing_review(cache, image);
}

bool
yolo_placing_check(YoloCache *cache, YoloImageRecord *image, GError **error)
{
    const YoloTargets *targets = image->placing->targets;

    publish(cache, image->placing, is_absent(cache, targets));
    if (!image->placing->absent)
        return true;

    g_autofree char *path = yolo_printable(targets->all->recorded);
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                "boot image %s is for the %s %s, which is gone or has not arrived, under any name",
                image->name, targets->layer_count > 0 ? "layer" : "file", path);
    return false;
}

bool
yolo_placing_lost_a_layer(YoloCache *cache, const YoloImageRecord *image)
{
    const YoloTargets *targets = image->placing->targets;

    for (uint32_t i = 0; i < targets->layer_count; i++) {
        unsigned known = 0;
        unsigned gone = 0;

        for (uint32_t row = 0; row < YOLO_MAX_PLACES; row++) {
            const char *path = yolo_target_path(targets, &targets->all[i], row);

            known += path != NULL;
            gone += path && yolo_is_missing_beneath(cache->source_fd, path);
        }
        if (known > 0 && gone == known)
            return true;
    }
    return false;
}

void
yolo_placing_list_roots(const YoloImageRecord *image, GHashTable *paths)
{
    const YoloTargets *targets = image->placing->targets;

    g_hash_table_add(paths, (char *)"");
    for (uint32_t i = 0; i < targets->layer_count; i++) {
        for (uint32_t row = 0; row < YOLO_MAX_PLACES; row++) {
            const char *path = yolo_target_path(targets, &targets->all[i], row);

            if (path)
                g_hash_table_add(paths, (char *)path);
        }
    }
}

void
yolo_placing_warm(YoloCache *cache, const YoloImageRecord *image)
{
    const YoloTargets *targets = image->placing->targets;
    g_autofree const char **roots = g_new(const char *, targets->layer_count + 1);

    for (uint32_t row = 0; row < YOLO_MAX_PLACES && !image->pinned; row++) {
        bool any = row == 0;

        roots[0] = row == 0 ? "" : NULL;
        for (uint32_t i = 0; i < targets->layer_count; i++) {
            roots[i + 1] = yolo_target_path(targets, &targets->all[i], row);
            any |= roots[i + 1] != NULL;
        }
        if (any)
            yolo_layers_warm(cache->layers, cache->served, image->resident->index, roots,
                             !image->placing->rehearsed);
    }
    image->placing->rehearsed = true;
}

static const char *
moved(const YoloImageRecord *image, const char *recorded)
{
    const char *path =
        image && image->placing ? g_hash_table_lookup(image->placing->moves, recorded) : NULL;

    return path ? path : recorded;
}

YoloTrace *
yolo_placing_trace(const YoloImageRecord *image, const YoloImageIndex *index)
{
    g_autofree YoloImageLayer *layers = g_new(YoloImageLayer, index->layer_count);
    g_autofree YoloImageFile *files = g_new(YoloImageFile, index->file_count);
    YoloImageIndex here = *index;

    for (uint32_t i = 0; i < index->layer_count; i++)
        layers[i] = (YoloImageLayer){moved(image, index->layers[i].path), index->layers[i].id};
    for (uint32_t i = 0; i < index->file_count; i++) {
        files[i] = index->files[i];
        if (files[i].root == 0)
            files[i].path = moved(image, files[i].path);
    }
    here.layers = layers;
    here.files = files;
    return yolo_image_index_trace(&here);
}
