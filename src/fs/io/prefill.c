#include "fs/io/prefill.h"

#include "fs/core/buffers.h"

#include <string.h>
#include <unistd.h>

/* Shorter runs are joined in a buffer, since a copy costs less than a call. */
enum {
    LONG_RUN = 64 << 10
};

typedef struct {
    YoloFs *fs;
    uint64_t node_id;
    char *buffer;
    uint64_t start; /* of what waits in the buffer */
    size_t size;
} Prefill;

static void
store(const Prefill *prefill, uint64_t offset, const void *data, size_t size)
{
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(size);

    vector.buf[0].mem = (void *)data;
    if (size > 0)
        fuse_lowlevel_notify_store(prefill->fs->session, prefill->node_id, (off_t)offset, &vector,
                                   FUSE_BUF_NO_SPLICE);
}

static void
flush(Prefill *prefill)
{
    store(prefill, prefill->start, prefill->buffer, prefill->size);
    prefill->size = 0;
}

static bool
add_run(Prefill *prefill, const YoloSpan *run)
{
    if (run->data && run->length >= LONG_RUN) {
        store(prefill, run->offset, run->data, run->length);
        return true;
    }
    if (!prefill->buffer && !(prefill->buffer = yolo_buffer_take(prefill->fs->buffers)))
        return false;
    if (run->offset != prefill->start + prefill->size ||
        prefill->size + run->length > YOLO_MAX_TRANSFER) {
        flush(prefill);
        prefill->start = run->offset;
    }
    if (run->data)
        memcpy(prefill->buffer + prefill->size, run->data, run->length);
    else if (!yolo_span_fetch(run, prefill->buffer + prefill->size))
        return false;
    prefill->size += run->length;
    return true;
}

static bool
add_range(Prefill *prefill, const YoloMap *map, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        YoloSpan run = yolo_map_run(map, offset, MIN(end, offset + YOLO_MAX_TRANSFER));

        if (!add_run(prefill, &run))
            return false;
        offset += run.length;
        run.loaded->usage->prefill_bytes += run.length;
        prefill->fs->state->pages.prefill_bytes += run.length;
    }
    return true;
}

static int
compare_positions(const void *left, const void *right)
{
    const YoloSpan *a = left;
    const YoloSpan *b = right;

    return (a->position > b->position) - (a->position < b->position);
}

void
yolo_prefill_map(YoloFs *fs, uint64_t node_id, const YoloMap *map, YoloRange held)
{
    g_autoptr(GArray) spans = g_array_copy(map->spans);
    Prefill prefill = {.fs = fs, .node_id = node_id};

    /* Boot order reads the store from front to back, and keeps ahead of the reader. */
    g_array_sort(spans, compare_positions);
    for (guint i = 0; i < spans->len; i++) {
        const YoloSpan *span = &g_array_index(spans, YoloSpan, i);
        uint64_t end = span->offset + span->length;

        if (!add_range(&prefill, map, span->offset, MIN(end, held.start)) ||
            !add_range(&prefill, map, MAX(span->offset, held.end), end))
            break;
    }
    flush(&prefill);
    yolo_buffer_return(fs->buffers, prefill.buffer);
    fs->state->pages.prefills++;
}

void
yolo_prefill_end(YoloFs *fs, uint64_t node_id, int fd)
{
    off_t last = lseek(fd, -1, SEEK_END);
    char byte;

    if (last >= 0 && pread(fd, &byte, 1, last) == 1)
        store(&(Prefill){.fs = fs, .node_id = node_id}, (uint64_t)last, &byte, 1);
}
