#include "blocks/loaded_image.h"

#include "base/io.h"
#include "base/memory.h"
#include "store/store.h"

#include <string.h>
#include <sys/mman.h>

/* The memory holds this header, the index's bytes, the bindings and the slots. */
typedef struct {
    YoloDigest digest;
    uint64_t index_size;
    YoloUsage usage;
} Header;

static size_t
round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

void
yolo_resident_unref(YoloResident *resident)
{
    if (--resident->references > 0)
        return;
    for (size_t i = 0; i < yolo_resident_member_count(resident); i++) {
        g_free(yolo_resident_member(resident, i)->path);
        g_free(yolo_resident_member(resident, i)->reason);
    }
    for (uint32_t row = 0; row < resident->row_count; row++) {
        if (row > 0)
            g_free(resident->rows[row]->binding);
        g_free(resident->rows[row]);
    }
    if (resident->memory) {
        yolo_pool_release(resident->pool, resident->slots, resident->index->stored_count);
        munmap(resident->memory, resident->memory_size);
    }
    yolo_frames_free(resident->frames);
    g_hash_table_unref(resident->by_path);
    g_strfreev(resident->tops);
    yolo_image_index_free(resident->index);
    g_free(resident->name);
    g_free(resident);
}

YoloResident *
yolo_resident_ref(YoloResident *resident)
{
    resident->references++;
    return resident;
}

size_t
yolo_resident_member_count(const YoloResident *resident)
{
    return (size_t)resident->row_count * resident->index->file_count;
}

YoloMember *
yolo_resident_member(const YoloResident *resident, size_t number)
{
    uint32_t files = resident->index->file_count;

    return &resident->rows[number / files][number % files];
}

static void
make_row(YoloResident *resident, uint32_t row)
{
    const YoloImageIndex *index = resident->index;

    resident->rows[row] = g_new0(YoloMember, index->file_count);
    for (uint32_t file = 0; file < index->file_count; file++) {
        resident->rows[row][file] = (YoloMember){
            .resident = resident,
            .row = row,
            .file = file,
            .in_layer = index->files[file].root != 0,
            .extents = index->by_offset + index->files[file].first_extent,
            .extent_count = index->files[file].extent_count,
            .block_count = index->files[file].block_count,
        };
    }
}

static void
lay_out_bindings(YoloResident *resident, uint32_t row, char *next)
{
    for (uint32_t file = 0; file < resident->index->file_count; file++) {
        resident->rows[row][file].binding = (YoloBinding *)next;
        next += yolo_binding_size(resident->rows[row][file].block_count);
    }
}

/* Everything that follows from the index alone. */
static YoloResident *
resident_new(const YoloResidentHome *home, const void *index_bytes, size_t index_size,
             GError **error)
{
    YoloImageIndex *index = yolo_image_index_decode(index_bytes, index_size, error);

    if (!index)
        return NULL;

    g_autofree char *path = yolo_store_path(home->store, home->name);
    YoloResident *resident = g_new0(YoloResident, 1);
    resident->references = 1;
    resident->name = g_strdup(home->name);
    resident->pool = home->pool;
    resident->on_ssd = home->on_ssd;
    resident->pinned = home->pinned;
    resident->frames = yolo_frames_new(path, &home->file, home->on_ssd, home->readers);
    resident->index = index;
    resident->by_path = g_hash_table_new(g_str_hash, g_str_equal);
    resident->tops = g_new0(char *, 2);
    resident->tops[0] = index->layer_count > 0 ? g_strdup(index->layers[0].path) : NULL;
    make_row(resident, resident->row_count++);
    for (uint32_t file = 0; file < index->file_count; file++) {
        YoloMember *member = &resident->rows[0][file];

        member->path =
            yolo_image_source_path(index, index->files[file].root, index->files[file].path);
        g_hash_table_replace(resident->by_path, member->path, member);
        resident->bindings_size += yolo_binding_size(member->block_count);
    }
    return resident;
}

static size_t
bindings_offset(size_t index_size)
{
    return round_up(sizeof(Header) + index_size, sizeof(uint64_t));
}

/* Points into the memory, whose header is filled in. */
static void
settle(YoloResident *resident, Header *header, size_t size)
{
    char *next = (char *)header + bindings_offset(header->index_size);

    resident->memory = (char *)header;
    resident->memory_size = size;
    resident->digest = header->digest;
    resident->usage = &header->usage;
    lay_out_bindings(resident, 0, next);
    resident->slots = (_Atomic uint32_t *)(next + resident->bindings_size);
}

static void
recall_bindings(YoloResident *resident, uint32_t row, const char *store)
{
    g_auto(YoloFd) fd = yolo_store_open_state(store, resident->name, YOLO_STATE_BINDINGS, false);

    if (fd >= 0 && resident->bindings_size > 0)
        yolo_pread_all(fd, resident->rows[row]->binding, resident->bindings_size,
                       row * resident->bindings_size);
    for (uint32_t file = 0; file < resident->index->file_count; file++) {
        const YoloMember *member = &resident->rows[row][file];
        bool sealed = yolo_binding_is_sealed(
            member->binding, yolo_binding_size(member->block_count), &resident->digest, file);

        member->binding->state = sealed ? YOLO_BINDING_KNOWN : YOLO_BINDING_NONE;
    }
}

void
yolo_resident_identify(YoloResident *resident, const YoloDigest *digest, const char *store)
{
    resident->digest = ((Header *)resident->memory)->digest = *digest;
    recall_bindings(resident, 0, store);
}

void
yolo_resident_add_row(YoloResident *resident, const char *store)
{
    uint32_t row = resident->row_count;

    make_row(resident, row);
    lay_out_bindings(resident, row, g_malloc0(resident->bindings_size));
    recall_bindings(resident, row, store);
    resident->row_count++;
}

YoloResident *
yolo_resident_new(YoloImage *image, const YoloResidentHome *home, int *fd, GError **error)
{
    size_t index_size;
    const void *index_bytes = g_bytes_get_data(yolo_image_index_bytes(image), &index_size);
    g_autoptr(YoloResident) resident = resident_new(home, index_bytes, index_size, error);

    if (!resident)
        return NULL;

    size_t size = bindings_offset(index_size) + resident->bindings_size +
                  resident->index->stored_count * sizeof(uint32_t);
    g_auto(YoloFd) memory = yolo_memory_create("yolofs-image", size, error);
    Header *header = memory < 0 ? NULL : yolo_memory_map(memory, &size, error);
    if (!header)
        return NULL;
    header->index_size = index_size;
    memcpy(header + 1, index_bytes, index_size);
    settle(resident, header, size);
    *fd = g_steal_fd(&memory);
    return g_steal_pointer(&resident);
}

YoloResident *
yolo_resident_adopt(int fd, const YoloResidentHome *home, GError **error)
{
    size_t size;
    Header *header = yolo_memory_map(fd, &size, error);

    if (!header)
        return NULL;

    YoloResident *resident = resident_new(home, header + 1, header->index_size, error);
    if (!resident) {
        munmap(header, size);
        return NULL;
    }
    settle(resident, header, size);
    yolo_pool_adopt(resident->pool, resident->slots, resident->index->stored_count);
    return resident;
}

bool
yolo_resident_is_filling(const YoloResident *resident)
{
    uint32_t count = resident->index->stored_count;

    return !resident->on_ssd && count > 0 && resident->slots[count - 1] == YOLO_NO_SLOT;
}

GBytes *
yolo_resident_index_bytes(const YoloResident *resident)
{
    const Header *header = (const Header *)resident->memory;

    return g_bytes_new_static(header + 1, header->index_size);
}

const uint8_t *
yolo_resident_block(const YoloResident *resident, const YoloImageExtent *extent, uint32_t block,
                    uint8_t *spare)
{
    if (extent->stored == YOLO_STORED_ZERO)
        return yolo_pool_zeros(resident->pool);

    uint64_t stored = (uint64_t)extent->stored + block;
    uint32_t slot = resident->slots[stored];
    if (slot != YOLO_NO_SLOT)
        return yolo_pool_block(resident->pool, slot);
    return yolo_frames_copy(resident->frames, stored * YOLO_BLOCK_SIZE, YOLO_BLOCK_SIZE, spare)
               ? spare
               : NULL;
}

bool
yolo_member_remember(const YoloMember *member, YoloBinding *binding, const char *store)
{
    const YoloResident *resident = member->resident;
    g_auto(YoloFd) fd = yolo_store_open_state(store, resident->name, YOLO_STATE_BINDINGS, true);
    size_t size = yolo_binding_size(member->block_count);
    ptrdiff_t offset = (char *)member->binding - (char *)resident->rows[member->row]->binding;

    yolo_binding_seal(binding, size, &resident->digest);
    return fd >= 0 && yolo_pwrite_all(fd, binding, size,
                                      member->row * resident->bindings_size + (uint64_t)offset);
}
