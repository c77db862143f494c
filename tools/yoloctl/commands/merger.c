#include "merger.h"

#include "base/error.h"
#include "image/format.h"
#include "image/writer.h"
#include "ownership.h"

/* The writer reads one input in order, and rereads earlier blocks to find duplicates. */
#define CACHED_FRAMES 64u

typedef struct {
    char *path;
    YoloImage *image;
} Input;

/* One block of the merged trace, and the input that has its bytes. */
typedef struct {
    uint64_t block;
    uint32_t file;
    uint32_t stored;
    const Input *input;
} Origin;

typedef struct {
    const Input *input;
    uint32_t number;
    uint64_t used_at;
    uint8_t blocks[YOLO_FRAME_SIZE];
} Frame;

struct YoloMerger {
    GPtrArray *inputs;
    YoloTrace *trace;
    GArray *sizes;        /* of each file of the trace; 0 for a name without data */
    GPtrArray *sized_by;  /* the Input that gave that size */
    GPtrArray *origins;   /* in the trace's order */
    GHashTable *by_block; /* the same Origins, by file and block */
    uint64_t clock;
    Frame frames[CACHED_FRAMES];
};

static void
input_free(void *data)
{
    Input *input = data;

    g_free(input->path);
    yolo_image_free(input->image);
    g_free(input);
}

static guint
origin_hash(const void *data)
{
    const Origin *origin = data;

    return (guint)(origin->block ^ origin->block >> 32) + origin->file * 2654435761u;
}

static gboolean
origin_equal(const void *left, const void *right)
{
    const Origin *a = left;
    const Origin *b = right;

    return a->file == b->file && a->block == b->block;
}

YoloMerger *
yolo_merger_new(void)
{
    YoloMerger *merger = g_new0(YoloMerger, 1);

    merger->inputs = g_ptr_array_new_with_free_func(input_free);
    merger->trace = yolo_trace_new();
    merger->sizes = g_array_new(FALSE, TRUE, sizeof(uint64_t));
    merger->sized_by = g_ptr_array_new();
    merger->origins = g_ptr_array_new_with_free_func(g_free);
    merger->by_block = g_hash_table_new(origin_hash, origin_equal);
    return merger;
}

void
yolo_merger_free(YoloMerger *merger)
{
    g_hash_table_unref(merger->by_block);
    g_ptr_array_unref(merger->origins);
    g_ptr_array_unref(merger->sized_by);
    g_array_unref(merger->sizes);
    yolo_trace_free(merger->trace);
    g_ptr_array_unref(merger->inputs);
    g_free(merger);
}

static Frame *
get_frame(YoloMerger *merger, const Input *input, uint32_t number, GError **error)
{
    Frame *oldest = merger->frames;

    for (Frame *frame = merger->frames; frame < merger->frames + CACHED_FRAMES; frame++) {
        if (frame->input == input && frame->number == number)
            return frame;
        if (frame->used_at < oldest->used_at)
            oldest = frame;
    }
    oldest->input = NULL;
    if (!yolo_image_read_frame(input->image, number, oldest->blocks, error))
        return NULL;
    oldest->input = input;
    oldest->number = number;
    return oldest;
}

static bool
read_origin(YoloMerger *merger, const Origin *origin, uint8_t *block, GError **error)
{
    if (origin->stored == YOLO_STORED_ZERO) {
        memset(block, 0, YOLO_BLOCK_SIZE);
        return true;
    }

    Frame *frame = get_frame(merger, origin->input, origin->stored / YOLO_FRAME_BLOCKS, error);
    if (!frame)
        return false;
    frame->used_at = ++merger->clock;
    memcpy(block, frame->blocks + (size_t)(origin->stored % YOLO_FRAME_BLOCKS) * YOLO_BLOCK_SIZE,
           YOLO_BLOCK_SIZE);
    return true;
}

static bool
fail_conflict(const YoloMerger *merger, uint32_t file, const Input *first, const Input *second,
              const char *how, GError **error)
{
    return yolo_fail(error,
                     "%s and %s hold different contents for %s (%s); leave out the one that is "
                     "stale, or capture it again",
                     first->path, second->path, yolo_trace_path(merger->trace, file), how);
}

static bool
add_block(YoloMerger *merger, const Origin *origin, GError **error)
{
    const Origin *known = g_hash_table_lookup(merger->by_block, origin);
    uint8_t blocks[2][YOLO_BLOCK_SIZE];

    if (!known) {
        Origin *copy = g_memdup2(origin, sizeof *origin);

        g_ptr_array_add(merger->origins, copy);
        g_hash_table_add(merger->by_block, copy);
        return yolo_trace_add_read(merger->trace, origin->file, origin->block * YOLO_BLOCK_SIZE, 1,
                                   error);
    }
    if (!read_origin(merger, known, blocks[0], error) ||
        !read_origin(merger, origin, blocks[1], error))
        return false;
    if (memcmp(blocks[0], blocks[1], YOLO_BLOCK_SIZE) == 0)
        return true;

    g_autofree char *how =
        g_strdup_printf("in the block at byte %" G_GUINT64_FORMAT, origin->block * YOLO_BLOCK_SIZE);
    return fail_conflict(merger, origin->file, known->input, origin->input, how, error);
}

static bool
add_path(YoloMerger *merger, const YoloImageIndex *index, uint32_t root, const char *path,
         uint32_t *file, GError **error)
{
    g_autofree char *whole = yolo_image_source_path(index, root, path);

    if (!yolo_trace_add_file(merger->trace, whole, file, error))
        return false;
    g_array_set_size(merger->sizes, yolo_trace_file_count(merger->trace));
    g_ptr_array_set_size(merger->sized_by, (int)yolo_trace_file_count(merger->trace));
    return true;
}

static bool
set_size(YoloMerger *merger, uint32_t file, uint64_t size, Input *input, GError **error)
{
    uint64_t *known = &g_array_index(merger->sizes, uint64_t, file);

    if (*known && *known != size) {
        g_autofree char *how = g_strdup_printf(
            "its size is %" G_GUINT64_FORMAT " and %" G_GUINT64_FORMAT " bytes", *known, size);

        return fail_conflict(merger, file, merger->sized_by->pdata[file], input, how, error);
    }
    *known = size;
    merger->sized_by->pdata[file] = input;
    return true;
}

/* Fills `files` with the merged trace's number for each of the input's files. */
static bool
add_paths(YoloMerger *merger, Input *input, uint32_t *files, GError **error)
{
    const YoloImageIndex *index = yolo_image_index(input->image);

    for (uint32_t i = 0; i < index->layer_count; i++) {
        const char *path = index->layers[i].path;

        if (*path && !yolo_trace_add_layer(merger->trace, path, error))
            return false;
    }
    for (uint32_t i = 0; i < index->file_count; i++) {
        const YoloImageFile *file = &index->files[i];

        if (!add_path(merger, index, file->root, file->path, &files[i], error) ||
            !set_size(merger, files[i], file->size, input, error))
            return false;
    }
    for (uint32_t i = 0; i < index->name_count; i++) {
        const YoloImageName *name = &index->names[i];

        if (!add_path(merger, index, name->root, name->path, &(uint32_t){0}, error))
            return false;
    }
    return true;
}

bool
yolo_merger_add(YoloMerger *merger, const char *path, GError **error)
{
    YoloImage *image = yolo_open_input_image(path, error);

    if (!image)
        return false;

    Input *input = g_new(Input, 1);
    *input = (Input){g_strdup(path), image};
    g_ptr_array_add(merger->inputs, input);

    const YoloImageIndex *index = yolo_image_index(image);
    g_autofree uint32_t *files = g_new0(uint32_t, index->file_count);
    if (!add_paths(merger, input, files, error))
        return false;
    for (uint32_t i = 0; i < index->extent_count; i++) {
        const YoloImageExtent *extent = &index->extents[i];

        for (uint32_t nth = 0; nth < extent->count; nth++) {
            uint32_t stored = extent->stored + (extent->stored == YOLO_STORED_ZERO ? 0 : nth);

            if (!add_block(merger,
                           &(Origin){extent->block + nth, files[extent->file], stored, input},
                           error))
                return false;
        }
    }
    return true;
}

static bool
read_position(void *context, uint32_t position, uint8_t *block, GError **error)
{
    YoloMerger *merger = context;

    return read_origin(merger, merger->origins->pdata[position], block, error);
}

bool
yolo_merger_write(YoloMerger *merger, int directory, const char *name, GError **error)
{
    YoloImageInput contents = {
        .trace = merger->trace,
        .sizes = (const uint64_t *)merger->sizes->data,
        .read_block = read_position,
        .context = merger,
    };

    return yolo_image_write(directory, name, &contents, NULL, error);
}
