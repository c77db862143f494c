/*
 * A queue with threads of its own, which come with the work and go when there has been none. One
 * always stays, so the work gets done even when the system allows no new thread.
 */
#pragma once

typedef struct YoloWorkqueue YoloWorkqueue;
typedef void (*YoloWork)(void *item, void *context);

YoloWorkqueue *yolo_workqueue_new(const char *name, unsigned max_threads, YoloWork work,
                                  void *context);
void yolo_workqueue_add(YoloWorkqueue *workqueue, void *item);
