#include "fs/core/buffers.h"

#include "base/lock.h"

#include <sys/mman.h>

struct YoloBuffers {
    pthread_mutex_t lock;
    GQueue free;
};

YoloBuffers *
yolo_buffers_new(void)
{
    YoloBuffers *buffers = g_new0(YoloBuffers, 1);

    pthread_mutex_init(&buffers->lock, NULL);
    return buffers;
}

static void *
take_free(YoloBuffers *buffers)
{
    YOLO_LOCK_SCOPE(&buffers->lock);

    return g_queue_pop_head(&buffers->free);
}

void *
yolo_buffer_take(YoloBuffers *buffers)
{
    void *buffer = take_free(buffers);

    if (!buffer)
        buffer = mmap(NULL, YOLO_MAX_TRANSFER, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                      -1, 0);
    return buffer == MAP_FAILED ? NULL : buffer;
}

void
yolo_buffer_return(YoloBuffers *buffers, void *buffer)
{
    if (!buffer)
        return;

    YOLO_LOCK_SCOPE(&buffers->lock);
    g_queue_push_head(&buffers->free, buffer);
}

void
yolo_buffers_tidy(YoloBuffers *buffers)
{
    for (void *buffer; (buffer = take_free(buffers));)
        munmap(buffer, YOLO_MAX_TRANSFER);
}
