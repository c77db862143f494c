#include "cache/pinning.h"

#include "base/lock.h"
#include "layers/pins/engine_paths.h"
#include "match/scan.h"

/* No event marks the removal of a cgroup that owns some pages. */
enum {
    RETRY_US = 10 * G_USEC_PER_SEC
};

typedef struct {
    YoloCache *cache;
    const YoloCachedImage *image;
    bool (*evict)(YoloCache *cache, const YoloCachedImage *image);
} Room;

/* yolo-remount puts layers on FUSE whatever the mount's default is. */
bool
yolo_pinning_is_chosen(YoloCache *cache, const YoloTargets *targets)
{
    if (cache->state->settings.fuse_layers || targets->layer_count == 0)
        return false;
    for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++) {
        const char *top = yolo_target_path(targets, targets->all, copy);

        if (top && yolo_layers_has(cache->layers, top))
            return false;
    }
    return true;
}

static void
charge_pool(YoloCache *cache)
{
    if (!cache->state->settings.fuse_layers)
        yolo_pool_set_aside(cache->pool, yolo_pins_bytes(cache->pins) / YOLO_BLOCK_SIZE);
}

static uint64_t
max_bytes(void *context)
{
    const YoloCache *cache = ((const Room *)context)->cache;
    uint32_t capacity = cache->state->pool.capacity;

    if (cache->state->settings.fuse_layers)
        return UINT64_MAX;
    return (uint64_t)(capacity - MIN(capacity, yolo_pool_blocks(cache->pool))) * YOLO_BLOCK_SIZE;
}

static bool
evict_for(void *context)
{
    const Room *room = context;

    return room->image->record->pinned && room->evict(room->cache, room->image);
}

static GArray *
ranges_of(const YoloImageIndex *index, const YoloImageFile *file)
{
    GArray *ranges = g_array_sized_new(FALSE, FALSE, sizeof(YoloByteRange), file->extent_count);

    for (uint32_t i = 0; i < file->extent_count; i++) {
        const YoloImageExtent *extent = &index->by_offset[file->first_extent + i];
        YoloByteRange range = {extent->block * YOLO_BLOCK_SIZE,
                               (extent->block + extent->count) * YOLO_BLOCK_SIZE};

        g_array_append_val(ranges, range);
    }
    return ranges;
}

static void
add_copy(YoloPinSet *set, const YoloCachedImage *image, uint32_t copy)
{
    const YoloTargets *targets = image->locations->targets;
    const YoloImageIndex *index = image->loaded->index;
    g_autofree int *roots = g_new(int, targets->layer_count + 1);
    bool any = false;

    roots[0] = -1;
    for (uint32_t i = 0; i < targets->layer_count; i++) {
        const char *layer = yolo_target_path(targets, &targets->all[i], copy);

        roots[i + 1] = layer ? yolo_pin_set_add_root(set, layer) : -1;
        if (layer)
            yolo_pin_engine_paths(set, layer);
        any |= layer != NULL;
    }
    if (!any || !image->record->pinned)
        return;
    for (const YoloImageFile *file = index->files; file < index->files + index->file_count; file++)
        yolo_pin_set_add_file(set, roots[file->root], file->path, file->size,
                              ranges_of(index, file));
    for (uint32_t i = 0; i < index->name_count; i++)
        yolo_pin_set_add_name(set, roots[index->names[i].root], index->names[i].path);
}

void
yolo_pinning_renew(YoloCache *cache, YoloCachedImage *image,
                   bool (*evict)(YoloCache *cache, const YoloCachedImage *image))
{
    Room room = {cache, image, evict};

    if (image->locations->targets->layer_count == 0)
        return;

    /* The old set goes last, so that what both have stays pinned. */
    YoloPinSet *set = yolo_pin_set_new(cache->pins, (YoloPinBudget){max_bytes, evict_for, &room});
    for (uint32_t copy = 0; copy < YOLO_MAX_LOCATIONS; copy++)
        add_copy(set, image, copy);
    yolo_pin_engine_records(set);

    YoloPinSummary summary = yolo_pin_set_lock(set);
    g_clear_pointer(&image->pins, yolo_pin_set_free);
    image->pins = set;
    image->pinned_at = g_get_real_time();
    if (summary.files > image->pin_summary.files)
        image->gained_files_at = image->pinned_at;
    charge_pool(cache);

    YOLO_LOCK_SCOPE(&cache->lock);
    image->pin_summary = summary;
}

bool
yolo_pinning_needs_renewal(const YoloCachedImage *image)
{
    const YoloPinSummary *summary = &image->pin_summary;

    if (image->locations->targets->layer_count == 0)
        return false;
    if (!image->pinned_at)
        return true;

    bool lacks_files = image->record->pinned && summary->files < image->record->files;
    int64_t waited = g_get_real_time() - image->pinned_at;
    int64_t fruitless = image->pinned_at - image->gained_files_at;
    if (summary->shortfall == YOLO_PINS_CHARGED && waited > RETRY_US)
        return true;

    /* The wait for missing files doubles with each retry that finds none. */
    if (summary->shortfall == YOLO_PINS_WHOLE && lacks_files && fruitless < YOLO_UNPACKING_US &&
        waited > MAX(RETRY_US, fruitless))
        return true;
    return image->loaded->usage->wanted_at > image->pinned_at &&
           (summary->shortfall != YOLO_PINS_WHOLE || yolo_pin_set_lost_names(image->pins) ||
            lacks_files);
}

void
yolo_pinning_end(YoloCache *cache, YoloCachedImage *image)
{
    if (!image->pins)
        return;
    g_clear_pointer(&image->pins, yolo_pin_set_free);
    image->pinned_at = 0;
    charge_pool(cache);
}

char *
yolo_pinning_explain(const YoloCachedImage *image)
{
    static const char *const reasons[] = {
        [YOLO_PINS_UNREADABLE] = "some of its files cannot be read",
        [YOLO_PINS_CHARGED] = "some of its pages count against a running container's memory limit",
        [YOLO_PINS_NO_RIGHT_TO_LOCK] = "its pages cannot be locked; run yolofs as root",
        [YOLO_PINS_NO_DESCRIPTORS] = "too few descriptors are left for its names; raise ulimit -n",
        [YOLO_PINS_NO_MAPPINGS] = "too few mappings are left for its files; raise vm.max_map_count",
        [YOLO_PINS_NO_RAM] = "only a part of it fits; raise ram_max",
    };
    const YoloPinSummary *summary = &image->pin_summary;

    if (summary->shortfall != YOLO_PINS_WHOLE || summary->files >= image->record->files ||
        image->record->state != YOLO_IMAGE_LOADED)
        return g_strdup(reasons[summary->shortfall]);
    return g_strdup_printf("%u of its %u files are not in the layers as they were recorded",
                           image->record->files - summary->files, image->record->files);
}
