#include "family.h"

#include "base/error.h"
#include "image/format.h"
#include "image/writer.h"
#include "ownership.h"

/* The writer reads on through one image, and looks back into earlier ones for equal blocks. */
#define CACHED_FRAMES 64u

typedef struct {
    char *path;
    YoloImage *image;
} Member;

/* One block of the family's trace, and where its bytes are. */
typedef struct {
    uint64_t block;
    uint32_t file;
    uint32_t stored;
    const Member *member;
} Origin;

typedef struct {
    const Member *member;
    uint32_t number;
    uint64_t used_at;
    uint8_t blocks[YOLO_FRAME_SIZE];
} Frame;

struct YoloFamily {
    GPtrArray *members;
    YoloTrace *trace;
    GArray *sizes;        /* of each file of the trace; 0 for a name without data */
    GPtrArray *sized_by;  /* the Member that gave that size */
    GPtrArray *origins;   /* in the trace's order */
    GHashTable *by_block; /* the same */
    uint64_t clock;
    Frame frames[CACHED_FRAMES];
};

static void
member_free(void *data)
{
    Member *member = data;

    g_free(member->path);
    yolo_image_free(member->image);
    g_free(member);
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

YoloFamily *
yolo_family_new(void)
{
    YoloFamily *family = g_new0(YoloFamily, 1);

    family->members = g_ptr_array_new_with_free_func(member_free);
    family->trace = yolo_trace_new();
    family->sizes = g_array_new(FALSE, TRUE, sizeof(uint64_t));
    family->sized_by = g_ptr_array_new();
    family->origins = g_ptr_array_new_with_free_func(g_free);
    family->by_block = g_hash_table_new(origin_hash, origin_equal);
    return family;
}

void
yolo_family_free(YoloFamily *family)
{
    g_hash_table_unref(family->by_block);
    g_ptr_array_unref(family->origins);
    g_ptr_array_unref(family->sized_by);
    g_array_unref(family->sizes);
    yolo_trace_free(family->trace);
    g_ptr_array_unref(family->members);
    g_free(family);
}

static Frame *
get_frame(YoloFamily *family, const Member *member, uint32_t number, GError **error)
{
    Frame *oldest = family->frames;

    for (Frame *frame = family->frames; frame < family->frames + CACHED_FRAMES; frame++) {
        if (frame->member == member && frame->number == number)
            return frame;
        if (frame->used_at < oldest->used_at)
            oldest = frame;
    }
    oldest->member = NULL;
    if (!yolo_image_read_frame(member->image, number, oldest->blocks, error))
        return NULL;
    oldest->member = member;
    oldest->number = number;
    return oldest;
}

static bool
read_origin(YoloFamily *family, const Origin *origin, uint8_t *block, GError **error)
{
    if (origin->stored == YOLO_STORED_ZERO) {
        memset(block, 0, YOLO_BLOCK_SIZE);
        return true;
    }

    Frame *frame = get_frame(family, origin->member, origin->stored / YOLO_FRAME_BLOCKS, error);
    if (!frame)
        return false;
    frame->used_at = ++family->clock;
    memcpy(block, frame->blocks + (size_t)(origin->stored % YOLO_FRAME_BLOCKS) * YOLO_BLOCK_SIZE,
           YOLO_BLOCK_SIZE);
    return true;
}

static bool
fail_conflict(const YoloFamily *family, uint32_t file, const Member *first, const Member *second,
              const char *how, GError **error)
{
    return yolo_fail(error,
                     "%s and %s hold different contents for %s (%s); leave out the one that is "
                     "stale, or capture it again",
                     first->path, second->path, yolo_trace_path(family->trace, file), how);
}

static bool
add_block(YoloFamily *family, const Origin *origin, GError **error)
{
    const Origin *known = g_hash_table_lookup(family->by_block, origin);
    uint8_t blocks[2][YOLO_BLOCK_SIZE];

    if (!known) {
        Origin *copy = g_memdup2(origin, sizeof *origin);

        g_ptr_array_add(family->origins, copy);
        g_hash_table_add(family->by_block, copy);
        return yolo_trace_add_read(family->trace, origin->file, origin->block * YOLO_BLOCK_SIZE, 1,
                                   error);
    }
    if (!read_origin(family, known, blocks[0], error) ||
        !read_origin(family, origin, blocks[1], error))
        return false;
    if (memcmp(blocks[0], blocks[1], YOLO_BLOCK_SIZE) == 0)
        return true;

    g_autofree char *how =
        g_strdup_printf("in the block at byte %" G_GUINT64_FORMAT, origin->block * YOLO_BLOCK_SIZE);
    return fail_conflict(family, origin->file, known->member, origin->member, how, error);
}

static bool
add_path(YoloFamily *family, const YoloImageIndex *index, uint32_t root, const char *path,
         uint32_t *file, GError **error)
{
    g_autofree char *whole = yolo_image_source_path(index, root, path);

    if (!yolo_trace_add_file(family->trace, whole, file, error))
        return false;
    g_array_set_size(family->sizes, yolo_trace_file_count(family->trace));
    g_ptr_array_set_size(family->sized_by, (int)yolo_trace_file_count(family->trace));
    return true;
}

static bool
set_size(YoloFamily *family, uint32_t file, uint64_t size, Member *member, GError **error)
{
    uint64_t *known = &g_array_index(family->sizes, uint64_t, file);

    if (*known && *known != size) {
        g_autofree char *how = g_strdup_printf(
            "its size is %" G_GUINT64_FORMAT " and %" G_GUINT64_FORMAT " bytes", *known, size);

        return fail_conflict(family, file, family->sized_by->pdata[file], member, how, error);
    }
    *known = size;
    family->sized_by->pdata[file] = member;
    return true;
}

/* Fills `files` with the family's number for each of the member's files. */
static bool
add_paths(YoloFamily *family, Member *member, uint32_t *files, GError **error)
{
    const YoloImageIndex *index = yolo_image_index(member->image);

    for (uint32_t i = 0; i < index->layer_count; i++) {
        const char *path = index->layers[i].path;

        if (*path && !yolo_trace_add_layer(family->trace, path, error))
            return false;
    }
    for (uint32_t i = 0; i < index->file_count; i++) {
        const YoloImageFile *file = &index->files[i];

        if (!add_path(family, index, file->root, file->path, &files[i], error) ||
            !set_size(family, files[i], file->size, member, error))
            return false;
    }
    for (uint32_t i = 0; i < index->name_count; i++) {
        const YoloImageName *name = &index->names[i];

        if (!add_path(family, index, name->root, name->path, &(uint32_t){0}, error))
            return false;
    }
    return true;
}

bool
yolo_family_add(YoloFamily *family, const char *path, GError **error)
{
    YoloImage *image = yolo_open_original(path, error);

    if (!image)
        return false;

    Member *member = g_new(Member, 1);
    *member = (Member){g_strdup(path), image};
    g_ptr_array_add(family->members, member);

    const YoloImageIndex *index = yolo_image_index(image);
    g_autofree uint32_t *files = g_new0(uint32_t, index->file_count);
    if (!add_paths(family, member, files, error))
        return false;
    for (uint32_t i = 0; i < index->extent_count; i++) {
        const YoloImageExtent *extent = &index->extents[i];

        for (uint32_t nth = 0; nth < extent->count; nth++) {
            uint32_t stored = extent->stored + (extent->stored == YOLO_STORED_ZERO ? 0 : nth);

            if (!add_block(family,
                           &(Origin){extent->block + nth, files[extent->file], stored, member},
                           error))
                return false;
        }
    }
    return true;
}

static bool
read_position(void *context, uint32_t position, uint8_t *block, GError **error)
{
    YoloFamily *family = context;

    return read_origin(family, family->origins->pdata[position], block, error);
}

bool
yolo_family_write(YoloFamily *family, int directory, const char *name, GError **error)
{
    YoloImageInput input = {
        .trace = family->trace,
        .sizes = (const uint64_t *)family->sizes->data,
        .read_block = read_position,
        .context = family,
    };

    return yolo_image_write(directory, name, &input, NULL, error);
}
