/* This is not a GThreadPool because ThreadSanitizer cannot follow work through one. */
#include "fs/core/workqueue.h"

#include "base/lock.h"
#include "base/thread.h"

#include <errno.h>
#include <glib.h>

enum {
    LINGER_SECONDS = 5
};

struct YoloWorkqueue {
    const char *name;
    unsigned max_threads;
    YoloWork work;
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t not_empty;
    GQueue items;
    unsigned threads;
    unsigned waiting;
};

/* NULL tells the thread to end. */
static void *
take(YoloWorkqueue *workqueue)
{
    YOLO_LOCK_SCOPE(&workqueue->lock);
    struct timespec deadline = yolo_deadline((int64_t)LINGER_SECONDS * G_USEC_PER_SEC);

    workqueue->waiting++;
    while (workqueue->items.length == 0 &&
           pthread_cond_timedwait(&workqueue->not_empty, &workqueue->lock, &deadline) != ETIMEDOUT)
        continue;
    while (workqueue->items.length == 0 && workqueue->threads == 1)
        pthread_cond_wait(&workqueue->not_empty, &workqueue->lock);
    workqueue->waiting--;
    if (workqueue->items.length == 0)
        workqueue->threads--;
    return g_queue_pop_head(&workqueue->items);
}

static void *
run(void *data)
{
    YoloWorkqueue *workqueue = data;

    for (void *item; (item = take(workqueue));)
        workqueue->work(item, workqueue->context);
    return NULL;
}

YoloWorkqueue *
yolo_workqueue_new(const char *name, unsigned max_threads, YoloWork work, void *context)
{
    YoloWorkqueue *workqueue = g_new(YoloWorkqueue, 1);

    *workqueue = (YoloWorkqueue){
        .name = name, .max_threads = max_threads, .work = work, .context = context, .threads = 1};
    pthread_mutex_init(&workqueue->lock, NULL);
    pthread_cond_init(&workqueue->not_empty, NULL);
    if (!yolo_thread_start(name, run, workqueue))
        g_error("a worker cannot run without its %s thread", name);
    return workqueue;
}

void
yolo_workqueue_add(YoloWorkqueue *workqueue, void *item)
{
    YOLO_LOCK_SCOPE(&workqueue->lock);

    g_queue_push_tail(&workqueue->items, item);
    if (workqueue->items.length > workqueue->waiting && workqueue->threads < workqueue->max_threads)
        workqueue->threads += yolo_thread_start(workqueue->name, run, workqueue);
    pthread_cond_signal(&workqueue->not_empty);
}
