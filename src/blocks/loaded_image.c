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
yolo_loaded_image_unref(YoloLoadedImage *loaded)
{
    if (--loaded->references > 0)
        return;
    for (size_t i = 0; i < yolo_loaded_image_file_count(loaded); i++) {
        g_free(yolo_loaded_image_file(loaded, i)->path);
        g_free(yolo_loaded_image_file(loaded, i)->reason);
    }
    for (uint32_t copy = 0; copy < loaded->copy_count; copy++) {
        if (copy > 0)
            g_free(loaded->copies[copy]->binding);
        g_free(loaded->copies[copy]);
    }
    if (loaded->memory) {
        yolo_pool_release(loaded->pool, loaded->slots, loaded->index->stored_count);
        munmap(loaded->memory, loaded->memory_size);
    }
    yolo_frames_free(loaded->frames);
    g_hash_table_unref(loaded->by_path);
    g_strfreev(loaded->tops);
    yolo_image_index_free(loaded->index);
    g_free(loaded->name);
    g_free(loaded);
}

YoloLoadedImage *
yolo_loaded_image_ref(YoloLoadedImage *loaded)
{
    loaded->references++;
    return loaded;
}

size_t
yolo_loaded_image_file_count(const YoloLoadedImage *loaded)
{
    return (size_t)loaded->copy_count * loaded->index->file_count;
}

YoloLoadedFile *
yolo_loaded_image_file(const YoloLoadedImage *loaded, size_t number)
{
    uint32_t files = loaded->index->file_count;

    return &loaded->copies[number / files][number % files];
}

static void
make_copy(YoloLoadedImage *loaded, uint32_t copy)
{
    const YoloImageIndex *index = loaded->index;

    loaded->copies[copy] = g_new0(YoloLoadedFile, index->file_count);
    for (uint32_t file = 0; file < index->file_count; file++) {
        loaded->copies[copy][file] = (YoloLoadedFile){
            .loaded = loaded,
            .copy = copy,
            .file = file,
            .in_layer = index->files[file].root != 0,
            .extents = index->by_offset + index->files[file].first_extent,
            .extent_count = index->files[file].extent_count,
            .block_count = index->files[file].block_count,
        };
    }
}

static void
lay_out_bindings(YoloLoadedImage *loaded, uint32_t copy, char *next)
{
    for (uint32_t file = 0; file < loaded->index->file_count; file++) {
        loaded->copies[copy][file].binding = (YoloBinding *)next;
        next += yolo_binding_size(loaded->copies[copy][file].block_count);
    }
}

/* Everything that follows from the index alone. */
static YoloLoadedImage *
loaded_new(const YoloImageHome *home, const void *index_bytes, size_t index_size, GError **error)
{
    YoloImageIndex *index = yolo_image_index_decode(index_bytes, index_size, error);

    if (!index)
        return NULL;

    g_autofree char *path = yolo_store_path(home->store, home->name);
    YoloLoadedImage *loaded = g_new0(YoloLoadedImage, 1);
    loaded->references = 1;
    loaded->name = g_strdup(home->name);
    loaded->pool = home->pool;
    loaded->on_ssd = home->on_ssd;
    loaded->pinned = home->pinned;
    loaded->frames = yolo_frames_new(path, &home->file, home->on_ssd, home->readers);
    loaded->index = index;
    loaded->by_path = g_hash_table_new(g_str_hash, g_str_equal);
    loaded->tops = g_new0(char *, 2);
    loaded->tops[0] = index->layer_count > 0 ? g_strdup(index->layers[0].path) : NULL;
    make_copy(loaded, loaded->copy_count++);
    for (uint32_t file = 0; file < index->file_count; file++) {
        YoloLoadedFile *loaded_file = &loaded->copies[0][file];

        loaded_file->path =
            yolo_image_source_path(index, index->files[file].root, index->files[file].path);
        g_hash_table_replace(loaded->by_path, loaded_file->path, loaded_file);
        loaded->bindings_size += yolo_binding_size(loaded_file->block_count);
    }
    return loaded;
}

static size_t
bindings_offset(size_t index_size)
{
    return round_up(sizeof(Header) + index_size, sizeof(uint64_t));
}

/* Points into the memory, whose header is filled in. */
static void
settle(YoloLoadedImage *loaded, Header *header, size_t size)
{
    char *next = (char *)header + bindings_offset(header->index_size);

    loaded->memory = (char *)header;
    loaded->memory_size = size;
    loaded->digest = header->digest;
    loaded->usage = &header->usage;
    lay_out_bindings(loaded, 0, next);
    loaded->slots = (_Atomic uint32_t *)(next + loaded->bindings_size);
}

static void
recall_bindings(YoloLoadedImage *loaded, uint32_t copy, const char *store)
{
    g_auto(YoloFd) fd = yolo_store_open_state(store, loaded->name, YOLO_STATE_BINDINGS, false);

    if (fd >= 0 && loaded->bindings_size > 0)
        yolo_pread_all(fd, loaded->copies[copy]->binding, loaded->bindings_size,
                       copy * loaded->bindings_size);
    for (uint32_t file = 0; file < loaded->index->file_count; file++) {
        const YoloLoadedFile *loaded_file = &loaded->copies[copy][file];
        bool sealed = yolo_binding_is_sealed(loaded_file->binding,
                                             yolo_binding_size(loaded_file->block_count),
                                             &loaded->digest, file);

        loaded_file->binding->state = sealed ? YOLO_BINDING_KNOWN : YOLO_BINDING_NONE;
    }
}

void
yolo_loaded_image_identify(YoloLoadedImage *loaded, const YoloDigest *digest, const char *store)
{
    loaded->digest = ((Header *)loaded->memory)->digest = *digest;
    recall_bindings(loaded, 0, store);
}

void
yolo_loaded_image_add_copy(YoloLoadedImage *loaded, const char *store)
{
    uint32_t copy = loaded->copy_count;

    make_copy(loaded, copy);
    lay_out_bindings(loaded, copy, g_malloc0(loaded->bindings_size));
    recall_bindings(loaded, copy, store);
    loaded->copy_count++;
}

YoloLoadedImage *
yolo_loaded_image_new(YoloImage *image, const YoloImageHome *home, int *fd, GError **error)
{
    size_t index_size;
    const void *index_bytes = g_bytes_get_data(yolo_image_index_bytes(image), &index_size);
    g_autoptr(YoloLoadedImage) loaded = loaded_new(home, index_bytes, index_size, error);

    if (!loaded)
        return NULL;

    size_t size = bindings_offset(index_size) + loaded->bindings_size +
                  loaded->index->stored_count * sizeof(uint32_t);
    g_auto(YoloFd) memory = yolo_memory_create("yolofs-image", size, error);
    Header *header = memory < 0 ? NULL : yolo_memory_map(memory, &size, error);
    if (!header)
        return NULL;
    header->index_size = index_size;
    memcpy(header + 1, index_bytes, index_size);
    settle(loaded, header, size);
    *fd = g_steal_fd(&memory);
    return g_steal_pointer(&loaded);
}

YoloLoadedImage *
yolo_loaded_image_adopt(int fd, const YoloImageHome *home, GError **error)
{
    size_t size;
    Header *header = yolo_memory_map(fd, &size, error);

    if (!header)
        return NULL;

    YoloLoadedImage *loaded = loaded_new(home, header + 1, header->index_size, error);
    if (!loaded) {
        munmap(header, size);
        return NULL;
    }
    settle(loaded, header, size);
    yolo_pool_adopt(loaded->pool, loaded->slots, loaded->index->stored_count);
    return loaded;
}

bool
yolo_loaded_image_is_filling(const YoloLoadedImage *loaded)
{
    uint32_t count = loaded->index->stored_count;

    return !loaded->on_ssd && count > 0 && loaded->slots[count - 1] == YOLO_NO_SLOT;
}

GBytes *
yolo_loaded_image_index_bytes(const YoloLoadedImage *loaded)
{
    const Header *header = (const Header *)loaded->memory;

    return g_bytes_new_static(header + 1, header->index_size);
}

const uint8_t *
yolo_loaded_image_block(const YoloLoadedImage *loaded, const YoloImageExtent *extent,
                        uint32_t block, uint8_t *spare)
{
    if (extent->stored == YOLO_STORED_ZERO)
        return yolo_pool_zeros(loaded->pool);

    uint64_t stored = (uint64_t)extent->stored + block;
    uint32_t slot = loaded->slots[stored];
    if (slot != YOLO_NO_SLOT)
        return yolo_pool_block(loaded->pool, slot);
    return yolo_frames_copy(loaded->frames, stored * YOLO_BLOCK_SIZE, YOLO_BLOCK_SIZE, spare)
               ? spare
               : NULL;
}

bool
yolo_loaded_file_remember(const YoloLoadedFile *loaded_file, YoloBinding *binding,
                          const char *store)
{
    const YoloLoadedImage *loaded = loaded_file->loaded;
    g_auto(YoloFd) fd = yolo_store_open_state(store, loaded->name, YOLO_STATE_BINDINGS, true);
    size_t size = yolo_binding_size(loaded_file->block_count);
    ptrdiff_t offset =
        (char *)loaded_file->binding - (char *)loaded->copies[loaded_file->copy]->binding;

    yolo_binding_seal(binding, size, &loaded->digest);
    return fd >= 0 && yolo_pwrite_all(fd, binding, size,
                                      loaded_file->copy * loaded->bindings_size + (uint64_t)offset);
}
