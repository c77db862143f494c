#include "match/targets.h"

#include "base/io.h"
#include "store/stable.h"
#include "store/store.h"

#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

/* The index's checksum; and each place's target, row, identity and path. */
#define PLACES_TYPE "(ta(uutay))"

enum {
    /* A boot opens these first. */
    MAX_FILE_TARGETS = 256,
    CLUES_PER_LAYER = 4,
};

static void
clear_clue(void *clue)
{
    g_free(((YoloClue *)clue)->path);
}

static void
clear_place(void *place)
{
    g_free(((YoloPlace *)place)->path);
}

static YoloTarget *
add_target(YoloTargets *targets, const char *recorded, bool is_layer)
{
    YoloTarget *target = &targets->all[targets->count++];

    *target =
        (YoloTarget){g_strdup(recorded), is_layer, g_array_new(FALSE, FALSE, sizeof(YoloClue)),
                     g_array_new(FALSE, TRUE, sizeof(YoloPlace))};
    g_array_set_clear_func(target->clues, clear_clue);
    g_array_set_clear_func(target->places, clear_place);
    return target;
}

/* Keeps the clues of the files with the most blocks, in that order. */
static void
offer_clue(YoloTarget *target, const YoloImageIndex *index, uint32_t file)
{
    guint rank = 0;

    while (rank < target->clues->len &&
           index->files[g_array_index(target->clues, YoloClue, rank).file].block_count >=
               index->files[file].block_count)
        rank++;
    if (rank == CLUES_PER_LAYER)
        return;

    YoloClue clue = yolo_clue_of(index, file);
    g_array_insert_val(target->clues, rank, clue);
    g_array_set_size(target->clues, MIN(target->clues->len, CLUES_PER_LAYER));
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
            offer_clue(&targets->all[file->root - 1], index, i);
        else if (targets->count < room)
            offer_clue(add_target(targets, file->path, false), index, i);
        else
            targets->has_more_files = true;
    }
    targets->all = g_renew(YoloTarget, targets->all, targets->count);
    for (uint32_t i = index->layer_count; i-- > 0;) {
        if (targets->all[i].clues->len > 0)
            targets->lead = &targets->all[i];
    }
    return targets;
}

void
yolo_targets_free(YoloTargets *targets)
{
    for (uint32_t i = 0; i < targets->count; i++) {
        g_free(targets->all[i].recorded);
        g_array_unref(targets->all[i].clues);
        g_array_unref(targets->all[i].places);
    }
    g_free(targets->all);
    g_free(targets);
}

static YoloPlace *
place_at(const YoloTarget *target, guint row)
{
    return &g_array_index(target->places, YoloPlace, row);
}

static void
set_place(YoloTarget *target, guint row, const char *path, uint64_t identity)
{
    g_array_set_size(target->places, MAX(target->places->len, row + 1));
    clear_place(place_at(target, row));
    *place_at(target, row) = (YoloPlace){g_strdup(path), identity};
}

static GVariant *
read_places(const char *store, const char *name)
{
    g_auto(YoloFd) fd = yolo_store_open_state(store, name, YOLO_STATE_PLACES, false);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;

    size_t size = (size_t)status.st_size;
    g_autofree char *data = g_try_malloc(size);
    if (!data || yolo_pread_all(fd, data, size, 0) != status.st_size)
        return NULL;

    g_autoptr(GBytes) bytes = g_bytes_new_take(g_steal_pointer(&data), size);
    return g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(PLACES_TYPE), bytes, FALSE));
}

void
yolo_targets_recall(YoloTargets *targets, const char *store, const char *name)
{
    g_autoptr(GVariant) saved = read_places(store, name);
    g_autoptr(GVariantIter) places = NULL;
    guint64 checksum, identity;
    guint32 number, row;
    const char *path;

    if (!saved)
        return;
    g_variant_get(saved, PLACES_TYPE, &checksum, &places);
    while (g_variant_iter_next(places, "(uut^&ay)", &number, &row, &identity, &path)) {
        if (checksum == targets->checksum && number < targets->count && row < YOLO_MAX_PLACES &&
            yolo_trace_check_path(path, NULL))
            set_place(&targets->all[number], row, path, identity);
    }
}

void
yolo_targets_remember(const YoloTargets *targets, const char *store, const char *name)
{
    GVariantBuilder places = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a(uutay)"));

    for (uint32_t i = 0; i < targets->count; i++) {
        for (guint row = 0; row < targets->all[i].places->len; row++) {
            const YoloPlace *place = place_at(&targets->all[i], row);

            if (place->path)
                g_variant_builder_add(&places, "(uut^ay)", i, row, place->identity, place->path);
        }
    }

    g_autoptr(GVariant) saved =
        g_variant_ref_sink(g_variant_new(PLACES_TYPE, targets->checksum, &places));
    g_auto(YoloFd) fd = yolo_store_open_state(store, name, YOLO_STATE_PLACES, true);

    /* Whatever is lost here is found again. */
    if (fd >= 0 && ftruncate(fd, 0) == 0)
        yolo_pwrite_all(fd, g_variant_get_data(saved), g_variant_get_size(saved), 0);
}

bool
yolo_target_is_placed(const YoloTarget *target)
{
    for (guint row = 0; row < target->places->len; row++) {
        if (place_at(target, row)->path)
            return true;
    }
    return false;
}

/* The first row with this path, which may be NULL; or the number of rows. */
static guint
row_of(const YoloTarget *target, const char *path)
{
    guint row = 0;

    while (row < target->places->len && g_strcmp0(place_at(target, row)->path, path) != 0)
        row++;
    return row;
}

bool
yolo_target_is_at(const YoloTarget *target, const char *path)
{
    return row_of(target, path) < target->places->len;
}

bool
yolo_targets_lack_a_place(const YoloTargets *targets)
{
    for (uint32_t i = 0; i < targets->count; i++) {
        if (targets->all[i].clues->len > 0 && !yolo_target_is_placed(&targets->all[i]))
            return true;
    }
    return false;
}

const char *
yolo_target_path(const YoloTargets *targets, const YoloTarget *target, uint32_t row)
{
    const YoloTarget *lead = targets->lead;

    /* What has taken a file's name may be its next version, and share most of its blocks. */
    if (!target->is_layer && row == row_of(target, NULL) &&
        !yolo_target_is_at(target, target->recorded))
        return target->recorded;
    if (yolo_target_is_placed(target))
        return row < target->places->len ? place_at(target, row)->path : NULL;

    /* containerd numbers its layers, so another node's names exist here too, and mean nothing. */
    bool foreign = target->is_layer && lead && yolo_target_is_placed(lead) &&
                   !yolo_target_is_at(lead, lead->recorded);
    return row == 0 && !foreign ? target->recorded : NULL;
}

bool
yolo_target_fits(const YoloTarget *target, int source_fd, const char *path)
{
    for (guint i = 0; i < target->clues->len; i++) {
        const YoloClue *clue = &g_array_index(target->clues, YoloClue, i);
        g_autofree char *file = g_build_filename(path, target->is_layer ? clue->path : NULL, NULL);
        YoloFingerprint unused;
        g_auto(YoloFd) fd = yolo_quiet_open(source_fd, file, &unused, NULL);

        if (fd < 0 || !yolo_clue_fits(clue, fd))
            return false;
    }
    return target->clues->len > 0;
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
yolo_target_add_place(YoloTargets *targets, YoloTarget *target, int source_fd, const char *path)
{
    guint row = row_of(target, NULL);
    uint64_t identity;

    if (row == YOLO_MAX_PLACES || yolo_target_is_at(target, path) ||
        !identify(target, source_fd, path, &identity))
        return;
    set_place(target, row, path, identity);
    targets->changed = targets->gained = true;
}

static void
review_place(YoloTargets *targets, const YoloTarget *target, YoloPlace *place, int source_fd)
{
    uint64_t identity = 0;
    bool found = identify(target, source_fd, place->path, &identity);

    /* A disk that fails has lost nothing yet. */
    if (found ? identity == place->identity : errno == EIO)
        return;
    place->identity = identity;
    if (!found || !yolo_target_fits(target, source_fd, place->path))
        g_clear_pointer(&place->path, g_free);
    targets->changed = true;
}

void
yolo_target_review(YoloTargets *targets, YoloTarget *target, int source_fd)
{
    for (guint row = 0; row < target->places->len; row++) {
        if (place_at(target, row)->path)
            review_place(targets, target, place_at(target, row), source_fd);
    }
    if (!yolo_target_is_at(target, target->recorded) &&
        yolo_target_fits(target, source_fd, target->recorded))
        yolo_target_add_place(targets, target, source_fd, target->recorded);
}
