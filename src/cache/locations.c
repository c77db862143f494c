#include "cache/locations.h"

#include "base/error.h"
#include "base/io.h"
#include "base/lock.h"
#include "cache/learnt.h"

void
yolo_locations_free(YoloLocations *locations)
{
    yolo_targets_free(locations->targets);
    g_strfreev(locations->keys);
    g_strfreev(locations->found);
    g_hash_table_unref(locations->moves);
    g_free(locations);
}

static void
add_paths(GStrvBuilder *paths, const YoloTargets *targets, const YoloTarget *target)
{
    for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++) {
        const char *path = yolo_target_path(targets, target, copy);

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
    return g_array_index(file->signatures, YoloSignature, 0).size;
}

/* Renews what is read without `work`. */
static void
publish(YoloCache *cache, YoloLocations *locations, bool absent)
{
    const YoloTargets *targets = locations->targets;
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    YOLO_LOCK_SCOPE(&cache->lock);

    g_hash_table_remove_all(locations->moves);
    for (uint32_t i = 0; i < targets->count; i++) {
        const YoloTarget *target = &targets->all[i];

        yolo_bound_seek_path(cache->bound_files, target->recorded);
        for (guint copy = 0; copy < target->locations->len; copy++) {
            const char *path = g_array_index(target->locations, YoloLocation, copy).path;

            if (!path || g_str_equal(path, target->recorded))
                continue;
            g_strv_builder_add(found, path);
            yolo_bound_seek_path(cache->bound_files, path);
            if (!yolo_target_is_at(target, target->recorded) &&
                !g_hash_table_contains(locations->moves, target->recorded))
                g_hash_table_insert(locations->moves, target->recorded, g_strdup(path));
        }
    }
    g_strfreev(locations->keys);
    g_strfreev(locations->found);
    locations->keys = list_keys(targets, absent);
    locations->found = g_strv_builder_end(found);
    locations->absent = absent;
}

void
yolo_locations_describe(YoloCache *cache, YoloImageRecord *image, const YoloImageIndex *index,
                        uint64_t checksum)
{
    if (image->locations && image->locations->targets->checksum == checksum)
        return;

    YoloLocations *locations = g_new0(YoloLocations, 1);
    YoloTargets *targets = locations->targets = yolo_targets_new(index, checksum);
    locations->moves = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    locations->learnt =
        targets->count > 0 && yolo_learnt_is_name(cache, image->name, targets->all->recorded);
    publish(cache, locations, false);
    for (uint32_t i = targets->layer_count; !locations->learnt && i < targets->count; i++)
        yolo_bound_seek_size(cache->bound_files, size_of(&targets->all[i]));

    YOLO_LOCK_SCOPE(&cache->lock);
    image->locations = locations;
    g_hash_table_insert(cache->all_locations, image, locations);
    cache->descriptions++;
}

YoloTargets *
yolo_locations_sought(const YoloImageRecord *image)
{
    return image->locations && !image->locations->learnt ? image->locations->targets : NULL;
}

void
yolo_locations_weed_sought(YoloCache *cache)
{
    GHashTable *sizes = g_hash_table_new(NULL, NULL);
    GHashTable *paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    GHashTableIter each;

    g_hash_table_iter_init(&each, cache->all_locations);
    for (void *value; g_hash_table_iter_next(&each, NULL, &value);) {
        const YoloLocations *locations = value;

        for (char **path = locations->found; *path; path++)
            g_hash_table_add(paths, g_strdup(*path));
        for (uint32_t i = 0; i < locations->targets->count; i++) {
            const YoloTarget *target = &locations->targets->all[i];

            g_hash_table_add(paths, g_strdup(target->recorded));
            if (!target->is_layer && !locations->learnt)
                g_hash_table_add(sizes, GSIZE_TO_POINTER(size_of(target)));
        }
    }
    yolo_bound_seek_only(cache->bound_files, sizes, paths);
}

static bool
is_absent(const YoloCache *cache, const YoloTargets *targets)
{
    const YoloTarget *lead = targets->lead;

    if (lead) {
        const YoloSignature *signature = &g_array_index(lead->signatures, YoloSignature, 0);
        g_autofree char *file = g_build_filename(lead->recorded, signature->path, NULL);

        return !yolo_target_is_located(lead) &&
               (yolo_is_missing_beneath(cache->source_fd, targets->all->recorded) ||
                yolo_is_missing_beneath(cache->source_fd, file));
    }
    if (targets->layer_count > 0)
        return yolo_is_missing_beneath(cache->source_fd, targets->all->recorded);
    for (uint32_t i = 0; i < targets->count; i++) {
        if (yolo_target_is_located(&targets->all[i]) ||
            !yolo_is_missing_beneath(cache->source_fd, targets->all[i].recorded))
            return false;
    }
    return targets->count > 0 && !targets->has_more_files;
}

static void
apply_to_file(YoloCache *cache, YoloLoadedImage *loaded, const YoloTargets *targets,
              const YoloTarget *target, uint32_t file)
{
    for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++) {
        const char *location = yolo_target_path(targets, target, copy);
        const char *rest = target->is_layer ? loaded->index->files[file].path : NULL;
        g_autofree char *path = location ? g_build_filename(location, rest, NULL) : NULL;

        while (path && copy >= loaded->copy_count)
            yolo_loaded_image_add_copy(loaded, cache->state->store);
        if (copy < loaded->copy_count)
            yolo_bound_move(cache->bound_files, &loaded->copies[copy][file], path);
    }
}

void
yolo_locations_apply(YoloCache *cache, YoloImageRecord *image)
{
    const YoloTargets *targets = image->locations->targets;
    YoloLoadedImage *loaded = image->loaded;
    uint32_t next = targets->layer_count;

    for (uint32_t file = 0; file < loaded->index->file_count; file++) {
        uint32_t root = loaded->index->files[file].root;

        if (root || next < targets->count)
            apply_to_file(cache, loaded, targets, &targets->all[root ? root - 1 : next++], file);
    }
    if (targets->layer_count > 0)
        yolo_bound_set_tops(cache->bound_files, loaded, image->locations->keys);
    image->locations->prefetched = false;
    image->locations->pinned_at = 0;
}

/* Returns whether the image is to be reloaded. */
static bool
put_into_effect(YoloCache *cache, YoloImageRecord *image)
{
    YoloTargets *targets = image->locations->targets;

    if (targets->changed)
        yolo_targets_remember(targets, cache->state->store, image->name);
    publish(cache, image->locations, is_absent(cache, targets));
    if (image->loaded)
        yolo_locations_apply(cache, image);

    bool reload = !image->loaded && targets->gained && image->state == YOLO_IMAGE_EVICTED &&
                  !image->locations->absent;
    targets->changed = targets->gained = false;
    return reload;
}

bool
yolo_locations_commit(YoloCache *cache, YoloImageRecord *image)
{
    if (!image->locations->targets->changed)
        return false;

    bool reload = put_into_effect(cache, image);
    if (image->loaded)
        yolo_locations_warm(cache, image);
    return reload;
}

bool
yolo_locations_review(YoloCache *cache, YoloImageRecord *image)
{
    YoloLocations *locations = image->locations;
    YoloTargets *targets = locations->targets;
    bool first = !locations->prepared;

    if (first)
        yolo_targets_recall(targets, cache->state->store, image->name);
    locations->prepared = true;
    for (uint32_t i = 0; i < targets->count; i++)
        yolo_target_review(targets, &targets->all[i], cache->source_fd);
    return (first || targets->changed) && put_into_effect(cache, image);
}

bool
yolo_locations_prepare(YoloCache *cache, YoloImageRecord *image)
{
    return image->locations && !image->locations->prepared && yolo_locations_review(cache, image);
}

bool
yolo_locations_check(YoloCache *cache, YoloImageRecord *image, GError **error)
{
    const YoloTargets *targets = image->locations->targets;

    publish(cache, image->locations, is_absent(cache, targets));
    if (!image->locations->absent)
        return true;

    g_autofree char *path = yolo_printable(targets->all->recorded);
    g_set_error(error, G_IO_ERROR, G_IO_ERROR_NOT_MOUNTED,
                "boot image %s is for the %s %s, which is gone or has not arrived, under any name",
                image->name, targets->layer_count > 0 ? "layer" : "file", path);
    return false;
}

bool
yolo_locations_lost_a_layer(YoloCache *cache, const YoloImageRecord *image)
{
    const YoloTargets *targets = image->locations->targets;

    for (uint32_t i = 0; i < targets->layer_count; i++) {
        unsigned known = 0;
        unsigned gone = 0;

        for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++) {
            const char *path = yolo_target_path(targets, &targets->all[i], copy);

            known += path != NULL;
            gone += path && yolo_is_missing_beneath(cache->source_fd, path);
        }
        if (known > 0 && gone == known)
            return true;
    }
    return false;
}

void
yolo_locations_list_roots(const YoloImageRecord *image, GHashTable *paths)
{
    const YoloTargets *targets = image->locations->targets;

    g_hash_table_add(paths, (char *)"");
    for (uint32_t i = 0; i < targets->layer_count; i++) {
        for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++) {
            const char *path = yolo_target_path(targets, &targets->all[i], copy);

            if (path)
                g_hash_table_add(paths, (char *)path);
        }
    }
}

void
yolo_locations_warm(YoloCache *cache, const YoloImageRecord *image)
{
    const YoloTargets *targets = image->locations->targets;
    g_autofree const char **roots = g_new(const char *, targets->layer_count + 1);

    for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS && !image->pinned; copy++) {
        bool any = copy == 0;

        roots[0] = copy == 0 ? "" : NULL;
        for (uint32_t i = 0; i < targets->layer_count; i++) {
            roots[i + 1] = yolo_target_path(targets, &targets->all[i], copy);
            any |= roots[i + 1] != NULL;
        }
        if (any)
            yolo_layers_warm(cache->layers, cache->bound_files, image->loaded->index, roots,
                             !image->locations->prefetched);
    }
    image->locations->prefetched = true;
}

static const char *
moved(const YoloImageRecord *image, const char *recorded)
{
    const char *path =
        image && image->locations ? g_hash_table_lookup(image->locations->moves, recorded) : NULL;

    return path ? path : recorded;
}

YoloTrace *
yolo_locations_trace(const YoloImageRecord *image, const YoloImageIndex *index)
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
