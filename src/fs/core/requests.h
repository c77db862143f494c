/*
 * Requests live in shared memory from the read of /dev/fuse until the reply, because the kernel
 * never sends again one that a dead worker held. The read itself fills the slot's length in, so
 * there is no moment at which a request is in neither place.
 */
#pragma once

#include "fs/core/private.h"

bool yolo_slots_create(YoloFsState *state, GError **error);
YoloSlots *yolo_slots_attach(YoloFsState *state, YoloDescriptors *kept, GError **error);

/* Whether the kernel has handed this request out and still awaits its answer. */
bool yolo_slots_is_pending(YoloSlots *slots, uint64_t unique);

/* The requests that a predecessor left unanswered, oldest first. Other slots are freed. */
GPtrArray *yolo_slots_recover(YoloSlots *slots);

/* An empty slot that any request fits in. It is faulted in, and `*locked` if that is allowed. */
YoloSlot *yolo_slot_for_receiving(YoloSlots *slots, bool *locked);

/* Reads the next request into such a slot. Returns 0 or -errno. */
int yolo_slot_receive(YoloSlots *slots, YoloSlot *slot);

/* Moves a request that has not begun to a slot of its own. NULL if there is none. */
YoloSlot *yolo_slot_park(YoloSlots *slots, YoloSlot *slot);

#define YOLO_FUSE_STATX 52

/*
 * Has libfuse handle the request in this thread. SYNCFS, TMPFILE and STATX come to the operations
 * statfs, create and getattr, whose arguments they begin with. Those tell by the slot's opcode.
 */
void yolo_slot_process(YoloSlot *slot, struct fuse_session *session);

/* Answers the request with an error or 0, in place of handling it. */
void yolo_slot_fail(YoloSlots *slots, const YoloSlot *slot, int error);

/* In place of a reply, leaves the request that this thread is handling to postponed.h. */
void yolo_slot_postpone(fuse_req_t req);

static inline const void *
yolo_slot_arguments(const YoloSlot *slot)
{
    return slot + 1;
}

void yolo_slot_empty(YoloSlot *slot);
void yolo_slot_free(YoloSlots *slots, YoloSlot *slot);
void yolo_slots_tidy(YoloSlots *slots);

/* The request that this thread is handling, or NULL. */
YoloSlot *yolo_slot_current(void);

/* Whether a dead worker had begun that request, so that it may have taken effect already. */
static inline bool
yolo_is_replay(void)
{
    return yolo_slot_current()->replayed;
}
