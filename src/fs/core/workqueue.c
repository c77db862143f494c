/* This is not a GThreadPool because ThreadSanitizer cannot follow work through one. */
#include "fs/core/workqueue.h"

#include "base/lock.h"
#include "base/thread.h"

#include <errno.h>
#include <glib.h>

enum {
    LINGER_SECONDS = 5
};

struct YoloLane {
    const char *name;
    unsigned max_threads;
    YoloLaneWork work;
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t pushed;
    GQueue items;
    unsigned threads;
    unsigned waiting;
};

/* NULL tells the thread to end. */
static void *
take(YoloLane *lane)
{
    YOLO_LOCK_SCOPE(&lane->lock);
    struct timespec deadline = yolo_deadline((int64_t)LINGER_SECONDS * G_USEC_PER_SEC);

    lane->waiting++;
    while (lane->items.length == 0 &&
           pthread_cond_timedwait(&lane->pushed, &lane->lock, &deadline) != ETIMEDOUT)
        continue;
    while (lane->items.length == 0 && lane->threads == 1)
        pthread_cond_wait(&lane->pushed, &lane->lock);
    lane->waiting--;
    if (lane->items.length == 0)
        lane->threads--;
    return g_queue_pop_head(&lane->items);
}

static void *
run(void *data)
{
    YoloLane *lane = data;

    for (void *item; (item = take(lane));)
        lane->work(item, lane->context);
    return NULL;
}

YoloLane *
yolo_lane_new(const char *name, unsigned max_threads, YoloLaneWork work, void *context)
{
    YoloLane *lane = g_new(YoloLane, 1);

    *lane = (YoloLane){
        .name = name, .max_threads = max_threads, .work = work, .context = context, .threads = 1};
    pthread_mutex_init(&lane->lock, NULL);
    pthread_cond_init(&lane->pushed, NULL);
    if (!yolo_thread_start(name, run, lane))
        g_error("a worker cannot run without its %s thread", name);
    return lane;
}

void
yolo_lane_push(YoloLane *lane, void *item)
{
    YOLO_LOCK_SCOPE(&lane->lock);

    g_queue_push_tail(&lane->items, item);
    if (lane->items.length > lane->waiting && lane->threads < lane->max_threads)
        lane->threads += yolo_thread_start(lane->name, run, lane);
    pthread_cond_signal(&lane->pushed);
}
