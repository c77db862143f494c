#include "cache/images.h"

#include "base/error.h"
#include "base/io.h"
#include "base/lock.h"
#include "cache/locations.h"
#include "cache/pinning.h"
#include "store/digests.h"
#include "store/stable.h"

#include <errno.h>
#include <string.h>

bool
yolo_images_is_current(const YoloCache *cache, const YoloImageRecord *image)
{
    g_autofree char *path = yolo_store_path(cache->state->store, image->name);
    g_auto(YoloFd) fd = open(path, O_PATH | O_CLOEXEC);
    YoloFingerprint file;

    return fd >= 0 && yolo_fingerprint_take(fd, &file) &&
           yolo_fingerprint_equal(&file, &image->file);
}

YoloImageHome
yolo_images_home(YoloCache *cache, const YoloImageRecord *image)
{
    return (YoloImageHome){cache->state->store,
                           image->name,
                           image->file,
                           cache->pool,
                           cache->state->settings.on_ssd || image->pinned,
                           &cache->readers,
                           image->pinned};
}

YoloUsage *
yolo_images_usage(YoloImageRecord *image)
{
    return image->loaded ? image->loaded->usage : &image->usage;
}

static void
copy_usage(YoloUsage *to, const YoloUsage *from)
{
    to->wanted_at = from->wanted_at;
    to->booted_at = from->booted_at;
    to->hit_bytes = from->hit_bytes;
    to->miss_bytes = from->miss_bytes;
    to->prefill_bytes = from->prefill_bytes;
}

void
yolo_images_adopt(YoloCache *cache, bool afresh, YoloDescriptors *kept)
{
    uint32_t cursor = 0;

    for (YoloImageRecord *image; (image = yolo_table_next(cache->table, &cursor));) {
        g_autoptr(GError) error = NULL;
        YoloImageHome home = yolo_images_home(cache, image);
        bool wanted = image->memory_fd >= 0 || image->state == YOLO_IMAGE_LOADED;

        image->loaded = NULL;
        image->locations = NULL;
        if (image->memory_fd >= 0 && !afresh)
            image->loaded = yolo_loaded_image_adopt(image->memory_fd, &home, &error);
        if (error)
            g_warning("boot image %s has to be loaded again: %s", image->name, error->message);
        if (image->loaded) {
            g_autoptr(GBytes) index = yolo_loaded_image_index_bytes(image->loaded);

            yolo_locations_describe(cache, image, image->loaded->index,
                                    yolo_targets_checksum(index));
            yolo_descriptors_keep(kept, image->memory_fd);
            image->loaded->memory_spare =
                yolo_spare_new(kept, YOLO_SPARE_IMAGE, image->memory_fd, &image->memory_fd);
            yolo_bound_add(cache->bound_files, image->loaded);
        } else if (wanted) {
            image->state = YOLO_IMAGE_LOADING;
            image->memory_fd = -1;
        }
        g_tree_insert(cache->images, image->name, image);
    }
    yolo_pool_settle(cache->pool);
}

GPtrArray *
yolo_images_list(YoloCache *cache)
{
    GPtrArray *images = g_ptr_array_new();

    for (GTreeNode *node = g_tree_node_first(cache->images); node; node = g_tree_node_next(node))
        g_ptr_array_add(images, g_tree_node_value(node));
    return images;
}

typedef struct {
    int64_t wanted_at;
    YoloImageRecord *image;
} Ranked;

static int
compare_ranked(const void *left, const void *right)
{
    const Ranked *a = left;
    const Ranked *b = right;

    return (a->wanted_at < b->wanted_at) - (a->wanted_at > b->wanted_at);
}

GPtrArray *
yolo_images_list_by_use(YoloCache *cache)
{
    GPtrArray *images = yolo_images_list(cache);
    g_autoptr(GArray) ranked = g_array_sized_new(FALSE, FALSE, sizeof(Ranked), images->len);

    /* The times are taken first, since requests go on changing them. The sort is stable. */
    for (guint i = 0; i < images->len; i++) {
        Ranked next = {yolo_images_usage(images->pdata[i])->wanted_at, images->pdata[i]};

        g_array_append_val(ranked, next);
    }
    g_array_sort(ranked, compare_ranked);
    for (guint i = 0; i < images->len; i++)
        images->pdata[i] = g_array_index(ranked, Ranked, i).image;
    return images;
}

YoloImageRecord *
yolo_images_add(YoloCache *cache, const char *name, GError **error)
{
    YoloImageRecord *image = g_tree_lookup(cache->images, name);

    if (image)
        return image;
    image = yolo_table_alloc(cache->table);
    if (!image) {
        yolo_fail(error, "the store %s has more than %u boot images; remove some",
                  cache->state->store, cache->state->images.capacity);
        return NULL;
    }
    *image =
        (YoloImageRecord){.state = YOLO_IMAGE_LOADING, .memory_fd = -1, .start_miss_bytes = -1};
    g_strlcpy(image->name, name, sizeof image->name);
    image->noted_boot = yolo_boot_time_recall(cache->state->store, name);
    image->usage.wanted_at = image->usage.booted_at = image->noted_boot;
    yolo_table_commit(cache->table, image);
    pthread_mutex_lock(&cache->lock);
    g_tree_insert(cache->images, image->name, image);
    pthread_mutex_unlock(&cache->lock);
    return image;
}

void
yolo_images_unload(YoloCache *cache, YoloImageRecord *image, YoloImageState state,
                   const char *reason)
{
    if (state == YOLO_IMAGE_EVICTED)
        yolo_bound_collect_load_requests(cache->bound_files, true);
    pthread_mutex_lock(&cache->lock);
    if (image->loaded) {
        copy_usage(&image->usage, image->loaded->usage);
        yolo_spare_free(g_steal_pointer(&image->loaded->memory_spare));
    }
    g_autoptr(YoloLoadedImage) loaded = g_steal_pointer(&image->loaded);
    g_strlcpy(image->reason, reason, sizeof image->reason);
    image->state = state;
    pthread_mutex_unlock(&cache->lock);
    yolo_pinning_end(cache, image->locations);
    if (loaded) {
        yolo_bound_remove(cache->bound_files, loaded);
        cache->any_unloaded = true;
    }
}

void
yolo_images_delete(YoloCache *cache, YoloImageRecord *image)
{
    yolo_images_unload(cache, image, YOLO_IMAGE_UNLOADED, "");
    pthread_mutex_lock(&cache->lock);
    g_tree_remove(cache->images, image->name);
    pthread_mutex_unlock(&cache->lock);
    g_hash_table_remove(cache->all_locations, image);
    cache->descriptions++;
    yolo_table_release(cache->table, image);
}

bool
yolo_images_rescan(YoloCache *cache, GError **error)
{
    g_auto(GStrv) names = yolo_store_list(cache->state->store, error);
    g_autoptr(GPtrArray) known = yolo_images_list(cache);
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);

    if (!names)
        return false;
    for (char **name = names; *name; name++)
        g_hash_table_add(present, *name);
    for (guint i = 0; i < known->len; i++) {
        YoloImageRecord *image = known->pdata[i];

        if (!g_hash_table_contains(present, image->name))
            yolo_images_delete(cache, image);
    }
    for (char **name = names; *name; name++) {
        if (!yolo_images_add(cache, *name, error))
            return false;
    }
    cache->state->scanned = true;
    return true;
}

static bool
await_stable(int path_fd, const YoloFingerprint *file)
{
    struct stat status;
    bool regular = fstat(path_fd, &status) == 0 && S_ISREG(status.st_mode);
    g_auto(YoloFd) fd = regular ? yolo_reopen(path_fd, O_RDONLY | O_NONBLOCK) : -1;

    return fd >= 0 && yolo_stable_await(fd, file, NULL);
}

YoloImage *
yolo_images_describe(YoloCache *cache, YoloImageRecord *image, GError **error)
{
    g_autofree char *path = yolo_store_path(cache->state->store, image->name);
    g_auto(YoloFd) fd = open(path, O_PATH | O_CLOEXEC);
    YoloFingerprint before = {0};
    YoloFingerprint after = {0};

    /* Before the index is read, so that a change at any later moment shows. */
    bool stable = yolo_fingerprint_take(fd, &before) && await_stable(fd, &before);

    g_autoptr(YoloImage) reader = yolo_image_open(AT_FDCWD, path, error);
    if (!reader)
        return NULL;
    if (!yolo_fingerprint_take(yolo_image_fd(reader), &after) ||
        !yolo_fingerprint_equal(&before, &after)) {
        yolo_fail(error, "boot image %s changed while it was being read; load it again", path);
        return NULL;
    }

    const YoloImageIndex *index = yolo_image_index(reader);
    yolo_locations_describe(cache, image, index,
                            yolo_targets_checksum(yolo_image_index_bytes(reader)));
    bool pinned = yolo_pinning_is_chosen(cache, image->locations->targets);

    YOLO_LOCK_SCOPE(&cache->lock);
    image->pinned = pinned;
    image->file = before;
    image->stable = stable;
    image->files = index->file_count;
    image->stored = pinned ? index->block_count : index->stored_count;
    image->bytes = (uint64_t)index->block_count * YOLO_BLOCK_SIZE;
    return g_steal_pointer(&reader);
}

void
yolo_images_admit(YoloCache *cache, YoloImageRecord *image, YoloLoadedImage *loaded, int fd)
{
    copy_usage(loaded->usage, &image->usage);
    yolo_bound_add(cache->bound_files, loaded);

    pthread_mutex_lock(&cache->lock);
    image->loaded = loaded;
    image->loaded->memory_spare =
        yolo_spare_new(cache->descriptors, YOLO_SPARE_IMAGE, fd, &image->memory_fd);
    pthread_mutex_unlock(&cache->lock);
    yolo_locations_apply(cache, image);
}

void
yolo_images_reload(YoloCache *cache, YoloImageRecord *image)
{
    yolo_images_unload(cache, image, YOLO_IMAGE_LOADING, "");
}

void
yolo_images_settle(YoloCache *cache, YoloImageRecord *image)
{
    pthread_mutex_lock(&cache->lock);
    image->state = YOLO_IMAGE_LOADED;
    pthread_mutex_unlock(&cache->lock);
}
