#include "cache/binder.h"

#include "base/error.h"
#include "base/io.h"
#include "store/stable.h"

#include <string.h>

/* A file's blocks are read in pieces as long as its runs allow, up to this. */
enum {
    PIECE_BLOCKS = 256
};

/* The kernel reports a close some time after close() has returned. */
enum {
    CLOSE_PATIENCE_US = 300000,
    CLOSE_RETRY_US = 5000
};

typedef struct {
    int fd;
    uint8_t *data;
    uint64_t first;
    uint64_t end;
} Piece;

/* How many blocks follow one another in the file from `block` of extent `i` on. */
static size_t
piece_length(const YoloMember *member, uint32_t i, uint64_t block)
{
    uint64_t end = member->extents[i].block + member->extents[i].count;

    while (++i < member->extent_count && member->extents[i].block == end &&
           end - block < PIECE_BLOCKS)
        end += member->extents[i].count;
    return MIN(end - block, PIECE_BLOCKS);
}

static bool
read_piece(YoloCache *cache, Piece *piece, uint64_t first, size_t blocks, GError **error)
{
    ssize_t count = yolo_quiet_read(piece->fd, piece->data, first, blocks, error);

    if (count < 0)
        return false;
    cache->state->compared_bytes += (uint64_t)count;
    piece->first = first;
    piece->end = first + blocks;
    return true;
}

static YoloBinding *
compare(YoloCache *cache, const YoloMember *member, int fd, uint64_t epoch,
        const YoloFingerprint *fingerprint, GError **error)
{
    g_autofree YoloBinding *binding =
        yolo_binding_new(member->file, member->block_count, epoch, fingerprint);
    g_autofree uint8_t *data = g_malloc_n(MIN(member->block_count, PIECE_BLOCKS), YOLO_BLOCK_SIZE);
    Piece piece = {.fd = fd, .data = data};
    uint8_t spare[YOLO_BLOCK_SIZE];
    uint32_t position = 0;

    yolo_served_end_opening(cache->served);
    cache->state->comparisons++;
    for (uint32_t i = 0; i < member->extent_count; i++) {
        const YoloImageExtent *extent = &member->extents[i];

        for (uint32_t n = 0; n < extent->count; n++, position++) {
            uint64_t block = extent->block + n;

            if (block * YOLO_BLOCK_SIZE >= fingerprint->size)
                return g_steal_pointer(&binding);
            if (block >= piece.end &&
                !read_piece(cache, &piece, block, piece_length(member, i, block), error))
                return NULL;

            const uint8_t *stored = yolo_resident_block(member->resident, extent, n, spare);
            if (!stored) {
                yolo_fail(error, "its boot image cannot be read");
                return NULL;
            }
            if (memcmp(data + (block - piece.first) * YOLO_BLOCK_SIZE, stored, YOLO_BLOCK_SIZE) ==
                0)
                yolo_binding_set_equal(binding, position);
        }
    }
    return g_steal_pointer(&binding);
}

static YoloFileHome
home_of(YoloCache *cache, int fd, const char *path)
{
    YoloFileHome home = {.epoch =
                             yolo_epoch_of(&cache->state->epochs, cache->state->store, fd, path)};
    struct statx file;
    struct statx source;

    if (yolo_stat(fd, "", &file) < 0 || yolo_stat(cache->source_fd, "", &source) < 0 ||
        file.stx_mnt_id != source.stx_mnt_id)
        home.inner_mount = yolo_filesystem_instance(fd);
    return home;
}

void
yolo_bind_assume(YoloCache *cache, YoloMember *member, const char *path, YoloBinding *binding)
{
    g_auto(YoloFd) fd = yolo_open_beneath(cache->source_fd, path);

    binding->epoch = home_of(cache, fd, path).epoch;
    yolo_served_learn(cache->served, member, binding);
}

static bool
try_to_bind(YoloCache *cache, YoloMember *member, YoloSyncer *syncer, GError **error)
{
    YoloFingerprint fingerprint;
    g_auto(YoloFd) fd = yolo_quiet_open(cache->source_fd, member->path, &fingerprint, error);

    if (fd < 0)
        return false;

    YoloFileHome home = home_of(cache, fd, member->path);
    YoloClaim claim = yolo_served_claim(cache->served, member, fd, home, &fingerprint);
    if (claim == YOLO_CLAIM_SERVED)
        return true;
    if (!yolo_served_await_quiet(cache->served, fd, &fingerprint, error))
        return false;
    if (yolo_filesystem_hides_writes(fd))
        return yolo_fail(error, "it is on a filesystem such as tmpfs, where a write through a "
                                "mapping cannot be noticed, so it is read from there");

    g_autofree YoloBinding *binding = NULL;
    if (claim == YOLO_CLAIM_UNKNOWN) {
        binding = yolo_quiet_sync(syncer, fd, &fingerprint, error)
                      ? compare(cache, member, fd, home.epoch, &fingerprint, error)
                      : NULL;
        if (!binding)
            return false;
    }
    if (!yolo_quiet_confirm(fd, &fingerprint, error))
        return false;
    if (binding)
        yolo_served_learn(cache->served, member, binding);
    return yolo_served_publish(cache->served, member) ||
           yolo_quiet_fail_busy(error, "it changed while it was being read");
}

/* Returns false if it is worth trying again. */
static bool
bind_member(YoloCache *cache, YoloMember *member, YoloSyncer *syncer)
{
    g_autoptr(GError) error = NULL;

    if (member->in_layer && member->resident->pinned)
        return true;
    if (member->path && !try_to_bind(cache, member, syncer, &error))
        yolo_served_give_up(cache->served, member, error);
    member->resident->missed_a_file |= g_error_matches(error, G_IO_ERROR, G_IO_ERROR_NOT_FOUND);
    return !g_error_matches(error, G_IO_ERROR, G_IO_ERROR_BUSY);
}

void
yolo_bind_due(YoloCache *cache, YoloResident *resident)
{
    YoloSyncer syncer = {0};

    for (size_t i = 0; i < yolo_resident_member_count(resident); i++) {
        YoloMember *member = yolo_resident_member(resident, i);

        if (yolo_served_take_due(cache->served, member))
            bind_member(cache, member, &syncer);
    }
}

void
yolo_bind_all(YoloCache *cache, YoloResident *resident)
{
    int64_t patience = CLOSE_PATIENCE_US;
    YoloSyncer syncer = {0};

    for (size_t i = 0; i < yolo_resident_member_count(resident); i++) {
        YoloMember *member = yolo_resident_member(resident, i);

        for (;;) {
            int64_t start = g_get_monotonic_time();

            yolo_served_take_due(cache->served, member);
            if (bind_member(cache, member, &syncer) || patience <= 0)
                break;
            g_usleep(CLOSE_RETRY_US);
            patience -= g_get_monotonic_time() - start;
        }
    }
}
