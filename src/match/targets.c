#include "match/targets.h"

#include "base/io.h"
#include "store/stable.h"
#include "store/store.h"

#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

/* The index's checksum; and each location's target, index, identity and path. */
#define LOCATIONS_TYPE "(ta(uutay))"

enum {
    /* A boot opens these first. */
    MAX_FILE_TARGETS = 256,
    SIGNATURES_PER_LAYER = 4,
};

static void
clear_signature(void *signature)
{
    g_free(((YoloSignature *)signature)->path);
}

static void
clear_location(void *location)
{
    g_free(((YoloLocation *)location)->path);
}

static YoloTarget *
add_target(YoloTargets *targets, const char *recorded, bool is_layer)
{
    YoloTarget *target = &targets->all[targets->count++];

    *target =
        (YoloTarget){g_strdup(recorded), is_layer, g_array_new(FALSE, FALSE, sizeof(YoloSignature)),
                     g_array_new(FALSE, TRUE, sizeof(YoloLocation))};
    g_array_set_clear_func(target->signatures, clear_signature);
    g_array_set_clear_func(target->locations, clear_location);
    return target;
}

/* Keeps the signatures of the files with the most blocks, in that order. */
static void
offer_signature(YoloTarget *target, const YoloImageIndex *index, uint32_t file)
{
    guint rank = 0;

    while (rank < target->signatures->len &&
           index->files[g_array_index(target->signatures, YoloSignature, rank).file].block_count >=
               index->files[file].block_count)
        rank++;
    if (rank == SIGNATURES_PER_LAYER)
        return;

    YoloSignature signature = yolo_signature_of(index, file);
    g_array_insert_val(target->signatures, rank, signature);
    g_array_set_size(target->signatures, MIN(target->signatures->len, SIGNATURES_PER_LAYER));
}

uint64_t
yolo_targets_checksum(GBytes *index_bytes)
{
    return XXH3_64bits(g_bytes_get_data(index_bytes, NULL), g_bytes_get_size(index_bytes));
}

YoloTargets *
yolo_targets_new(const YoloImageIndex *index, uint64_t checksum)
{
    YoloTargets *targets = g_new0(YoloTargets, 1);
    uint32_t room = index->layer_count + MIN(index->file_count, MAX_FILE_TARGETS);

    targets->checksum = checksum;
    targets->layer_count = index->layer_count;
    targets->all = g_new0(YoloTarget, room);
    for (uint32_t i = 0; i < index->layer_count; i++)
        add_target(targets, index->layers[i].path, true);
    for (uint32_t i = 0; i < index->file_count; i++) {
        const YoloImageFile *file = &index->files[i];

        g_assert(file->root <= index->layer_count);
        if (file->root)
            offer_signature(&targets->all[file->root - 1], index, i);
        else if (targets->count < room)
            offer_signature(add_target(targets, file->path, false), index, i);
        else
            targets->has_more_files = true;
    }
    targets->all = g_renew(YoloTarget, targets->all, targets->count);
    for (uint32_t i = index->layer_count; i-- > 0;) {
        if (targets->all[i].signatures->len > 0)
            targets->lead = &targets->all[i];
    }
    return targets;
}

void
yolo_targets_free(YoloTargets *targets)
{
    for (uint32_t i = 0; i < targets->count; i++) {
        g_free(targets->all[i].recorded);
        g_array_unref(targets->all[i].signatures);
        g_array_unref(targets->all[i].locations);
    }
    g_free(targets->all);
    g_free(targets);
}

static YoloLocation *
location_at(const YoloTarget *target, guint copy)
{
    return &g_array_index(target->locations, YoloLocation, copy);
}

static void
set_location(YoloTarget *target, guint copy, const char *path, uint64_t identity)
{
    g_array_set_size(target->locations, MAX(target->locations->len, copy + 1));
    clear_location(location_at(target, copy));
    *location_at(target, copy) = (YoloLocation){g_strdup(path), identity};
}

static GVariant *
read_locations(const char *store, const char *name)
{
    g_auto(YoloFd) fd = yolo_store_open_state(store, name, YOLO_STATE_LOCATIONS, false);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;

    size_t size = (size_t)status.st_size;
    g_autofree char *data = g_try_malloc(size);
    if (!data || yolo_pread_all(fd, data, size, 0) != status.st_size)
        return NULL;

    g_autoptr(GBytes) bytes = g_bytes_new_take(g_steal_pointer(&data), size);
    return g_variant_ref_sink(
        g_variant_new_from_bytes(G_VARIANT_TYPE(LOCATIONS_TYPE), bytes, FALSE));
}

void
yolo_targets_recall(YoloTargets *targets, const char *store, const char *name)
{
    g_autoptr(GVariant) saved = read_locations(store, name);
    g_autoptr(GVariantIter) locations = NULL;
    guint64 checksum, identity;
    guint32 number, copy;
    const char *path;

    if (!saved)
        return;
    g_variant_get(saved, LOCATIONS_TYPE, &checksum, &locations);
    while (g_variant_iter_next(locations, "(uut^&ay)", &number, &copy, &identity, &path)) {
        if (checksum == targets->checksum && number < targets->count && copy < YOLO_MAX_LOCATIONS &&
            yolo_trace_check_path(path, NULL))
            set_location(&targets->all[number], copy, path, identity);
    }
}

void
yolo_targets_remember(const YoloTargets *targets, const char *store, const char *name)
{
    GVariantBuilder locations = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a(uutay)"));

    for (uint32_t i = 0; i < targets->count; i++) {
        for (guint copy = 0; copy < targets->all[i].locations->len; copy++) {
            const YoloLocation *location = location_at(&targets->all[i], copy);

            if (location->path)
                g_variant_builder_add(&locations, "(uut^ay)", i, copy, location->identity,
                                      location->path);
        }
    }

    g_autoptr(GVariant) saved =
        g_variant_ref_sink(g_variant_new(LOCATIONS_TYPE, targets->checksum, &locations));
    g_auto(YoloFd) fd = yolo_store_open_state(store, name, YOLO_STATE_LOCATIONS, true);

    /* Whatever is lost here is found again. */
    if (fd >= 0 && ftruncate(fd, 0) == 0)
        yolo_pwrite_all(fd, g_variant_get_data(saved), g_variant_get_size(saved), 0);
}

bool
yolo_target_is_located(const YoloTarget *target)
{
    for (guint copy = 0; copy < target->locations->len; copy++) {
        if (location_at(target, copy)->path)
            return true;
    }
    return false;
}

/* The index of the first location with this path, which may be NULL, or the number of them. */
static guint
copy_of(const YoloTarget *target, const char *path)
{
    guint copy = 0;

    while (copy < target->locations->len && g_strcmp0(location_at(target, copy)->path, path) != 0)
        copy++;
    return copy;
}

bool
yolo_target_is_at(const YoloTarget *target, const char *path)
{
    return copy_of(target, path) < target->locations->len;
}

bool
yolo_targets_lack_a_location(const YoloTargets *targets)
{
    for (uint32_t i = 0; i < targets->count; i++) {
        if (targets->all[i].signatures->len > 0 && !yolo_target_is_located(&targets->all[i]))
            return true;
    }
    return false;
}

const char *
yolo_target_path(const YoloTargets *targets, const YoloTarget *target, uint32_t copy)
{
    const YoloTarget *lead = targets->lead;

    /* What has taken a file's name may be its next version, and share most of its blocks. */
    if (!target->is_layer && copy == copy_of(target, NULL) &&
        !yolo_target_is_at(target, target->recorded))
        return target->recorded;
    if (yolo_target_is_located(target))
        return copy < target->locations->len ? location_at(target, copy)->path : NULL;

    /* containerd numbers its layers, so another node's names exist here too, and mean nothing. */
    bool foreign = target->is_layer && lead && yolo_target_is_located(lead) &&
                   !yolo_target_is_at(lead, lead->recorded);
    return copy == 0 && !foreign ? target->recorded : NULL;
}

bool
yolo_target_fits(const YoloTarget *target, int source_fd, const char *path)
{
    for (guint i = 0; i < target->signatures->len; i++) {
        const YoloSignature *signature = &g_array_index(target->signatures, YoloSignature, i);
        g_autofree char *file =
            g_build_filename(path, target->is_layer ? signature->path : NULL, NULL);
        YoloFingerprint unused;
        g_auto(YoloFd) fd = yolo_stable_open(source_fd, file, &unused, NULL);

        if (fd < 0 || !yolo_signature_fits(signature, fd))
            return false;
    }
    return target->signatures->len > 0;
}

/* Leaves out the times, which Nova and libvirt change all day. Returns false with errno. */
static bool
identify(const YoloTarget *target, int source_fd, const char *path, uint64_t *identity)
{
    g_auto(YoloFd) fd = yolo_open_beneath(source_fd, path);
    YoloFingerprint seen;

    if (fd < 0 || !yolo_fingerprint_take(fd, &seen))
        return false;

    uint64_t lasting[] = {seen.inode, seen.birth, target->is_layer ? 0 : seen.size};
    *identity = XXH3_64bits(lasting, sizeof lasting);
    return true;
}

void
yolo_target_add_location(YoloTargets *targets, YoloTarget *target, int source_fd, const char *path)
{
    guint copy = copy_of(target, NULL);
    uint64_t identity;

    if (copy == YOLO_MAX_LOCATIONS || yolo_target_is_at(target, path) ||
        !identify(target, source_fd, path, &identity))
        return;
    set_location(target, copy, path, identity);
    targets->changed = targets->gained = true;
}

static void
review_location(YoloTargets *targets, const YoloTarget *target, YoloLocation *location,
                int source_fd)
{
    uint64_t identity = 0;
    bool found = identify(target, source_fd, location->path, &identity);

    /* A disk that fails has lost nothing yet. */
    if (found ? identity == location->identity : errno == EIO)
        return;
    location->identity = identity;
    if (!found || !yolo_target_fits(target, source_fd, location->path))
        g_clear_pointer(&location->path, g_free);
    targets->changed = true;
}

void
yolo_target_review(YoloTargets *targets, YoloTarget *target, int source_fd)
{
    for (guint copy = 0; copy < target->locations->len; copy++) {
        if (location_at(target, copy)->path)
            review_location(targets, target, location_at(target, copy), source_fd);
    }
    if (!yolo_target_is_at(target, target->recorded) &&
        yolo_target_fits(target, source_fd, target->recorded))
        yolo_target_add_location(targets, target, source_fd, target->recorded);
}
