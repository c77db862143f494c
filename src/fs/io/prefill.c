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
} Push;

static void
store(const Push *push, uint64_t offset, const void *data, size_t size)
{
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(size);

    vector.buf[0].mem = (void *)data;
    if (size > 0)
        fuse_lowlevel_notify_store(push->fs->session, push->node_id, (off_t)offset, &vector,
                                   FUSE_BUF_NO_SPLICE);
}

static void
flush(Push *push)
{
    store(push, push->start, push->buffer, push->size);
    push->size = 0;
}

static bool
add_run(Push *push, const YoloSpan *run)
{
    if (run->data && run->length >= LONG_RUN) {
        store(push, run->offset, run->data, run->length);
        return true;
    }
    if (!push->buffer && !(push->buffer = yolo_buffer_take(push->fs->buffers)))
        return false;
    if (run->offset != push->start + push->size || push->size + run->length > YOLO_MAX_TRANSFER) {
        flush(push);
        push->start = run->offset;
    }
    if (run->data)
        memcpy(push->buffer + push->size, run->data, run->length);
    else if (!yolo_span_fetch(run, push->buffer + push->size))
        return false;
    push->size += run->length;
    return true;
}

static bool
add_range(Push *push, const YoloMap *map, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        YoloSpan run = yolo_map_run(map, offset, MIN(end, offset + YOLO_MAX_TRANSFER));

        if (!add_run(push, &run))
            return false;
        offset += run.length;
        run.resident->usage->prefill_bytes += run.length;
        push->fs->state->pages.prefill_bytes += run.length;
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
yolo_push_map(YoloFs *fs, uint64_t node_id, const YoloMap *map, YoloRange held)
{
    g_autoptr(GArray) spans = g_array_copy(map->spans);
    Push push = {.fs = fs, .node_id = node_id};

    /* Boot order reads the store from front to back, and keeps ahead of the reader. */
    g_array_sort(spans, compare_positions);
    for (guint i = 0; i < spans->len; i++) {
        const YoloSpan *span = &g_array_index(spans, YoloSpan, i);
        uint64_t end = span->offset + span->length;

        if (!add_range(&push, map, span->offset, MIN(end, held.start)) ||
            !add_range(&push, map, MAX(span->offset, held.end), end))
            break;
    }
    flush(&push);
    yolo_buffer_return(fs->buffers, push.buffer);
    fs->state->pages.prefills++;
}

void
yolo_push_end(YoloFs *fs, uint64_t node_id, int fd)
{
    off_t last = lseek(fd, -1, SEEK_END);
    char byte;

    if (last >= 0 && pread(fd, &byte, 1, last) == 1)
        store(&(Push){.fs = fs, .node_id = node_id}, (uint64_t)last, &byte, 1);
}
