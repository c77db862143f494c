#include "fs/core/requests.h"

#include "base/memory.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    SMALL_SIZE = 512,
    SMALL_COUNT = 1 << 17,

    /* A large slot starts where a write's data will begin on a page, as O_DIRECT needs. */
    LARGE_DATA_OFFSET = 4096,
    LARGE_OFFSET = LARGE_DATA_OFFSET - sizeof(YoloSlot) - sizeof(struct fuse_write_in),
    LARGE_SIZE = LARGE_DATA_OFFSET + YOLO_MAX_TRANSFER,
    LARGE_COUNT = 4096,
};

struct YoloSlots {
    int device_fd;
    YoloTable *small;
    YoloTable *large;
};

static _Thread_local YoloSlot *current;

bool
yolo_slots_create(YoloFsState *state, GError **error)
{
    return yolo_table_create(&state->small_slots, "yolofs-requests", SMALL_SIZE, SMALL_COUNT,
                             error) &&
           yolo_table_create(&state->large_slots, "yolofs-requests", LARGE_SIZE, LARGE_COUNT,
                             error);
}

YoloSlots *
yolo_slots_attach(YoloFsState *state, YoloDescriptors *kept, GError **error)
{
    g_autofree YoloSlots *slots = g_new0(YoloSlots, 1);

    slots->device_fd = state->device_fd;
    slots->small = yolo_table_attach(&state->small_slots, kept, error);
    slots->large = slots->small ? yolo_table_attach(&state->large_slots, kept, error) : NULL;
    return slots->large ? g_steal_pointer(&slots) : NULL;
}

static bool
answer(YoloSlots *slots, uint64_t unique, int error)
{
    struct fuse_out_header reply = {.len = sizeof reply, .error = -error, .unique = unique};

    return write(slots->device_fd, &reply, sizeof reply) == sizeof reply;
}

bool
yolo_slots_is_pending(YoloSlots *slots, uint64_t unique)
{
    /*
     * An odd number names the interrupt of the request before it. The kernel accepts, and ignores,
     * an answer of 0 to an interrupt exactly when that request awaits its own.
     */
    return answer(slots, unique | 1, 0);
}

void
yolo_slot_fail(YoloSlots *slots, const YoloSlot *slot, int error)
{
    answer(slots, slot->header.unique, error);
}

/*
 * A request that was answered must not be replayed: its caller may have gone on to write newer
 * data. A forget has no answer, and is dropped if it was begun, so that counts only err high.
 */
static bool
needs_replay(YoloSlots *slots, const YoloSlot *slot)
{
    uint32_t opcode = slot->header.opcode;

    if (slot->header.len == 0)
        return false;
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET)
        return !slot->holder;
    return yolo_slots_is_pending(slots, slot->header.unique);
}

static void
recover_table(YoloSlots *slots, YoloTable *table, size_t offset, GHashTable *seen, GPtrArray *left)
{
    uint32_t cursor = 0;

    for (char *record; (record = yolo_table_next(table, &cursor));) {
        YoloSlot *slot = (YoloSlot *)(record + offset);

        /* A request that was being parked is in two slots. */
        if (needs_replay(slots, slot) && !g_hash_table_contains(seen, &slot->header.unique)) {
            g_hash_table_add(seen, &slot->header.unique);
            slot->replayed = slot->holder != 0;
            g_ptr_array_add(left, slot);
        } else {
            yolo_table_release(table, record);
        }
    }
}

static int
compare_age(const void *left, const void *right)
{
    uint64_t a = (*(YoloSlot *const *)left)->header.unique;
    uint64_t b = (*(YoloSlot *const *)right)->header.unique;

    return (a > b) - (a < b);
}

GPtrArray *
yolo_slots_recover(YoloSlots *slots)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);
    GPtrArray *left = g_ptr_array_new();

    recover_table(slots, slots->small, 0, seen, left);
    recover_table(slots, slots->large, LARGE_OFFSET, seen, left);
    g_ptr_array_sort(left, compare_age);
    return left;
}

/* A slot holding a copy of `request`, or nothing if that is NULL. */
static YoloSlot *
slot_new(YoloSlots *slots, bool large, const struct fuse_in_header *request)
{
    YoloTable *table = large ? slots->large : slots->small;
    char *record = yolo_table_alloc(table);

    if (!record)
        return NULL;

    YoloSlot *slot = (YoloSlot *)(record + (large ? LARGE_OFFSET : 0));
    *slot = (YoloSlot){.large = large};
    if (request)
        memcpy((char *)slot + offsetof(YoloSlot, header), request, request->len);
    yolo_table_commit(table, record);
    return slot;
}

YoloSlot *
yolo_slot_for_receiving(YoloSlots *slots, bool *locked)
{
    YoloSlot *slot = slot_new(slots, true, NULL);

    if (slot)
        *locked = yolo_memory_lock((char *)slot - LARGE_OFFSET, LARGE_SIZE);
    return slot;
}

int
yolo_slot_receive(YoloSlots *slots, YoloSlot *slot)
{
    size_t offset = offsetof(YoloSlot, header);

    if (read(slots->device_fd, (char *)slot + offset, LARGE_SIZE - LARGE_OFFSET - offset) >= 0)
        return 0;
    yolo_slot_empty(slot);
    return -errno;
}

YoloSlot *
yolo_slot_park(YoloSlots *slots, YoloSlot *slot)
{
    bool large = offsetof(YoloSlot, header) + slot->header.len > SMALL_SIZE;
    YoloSlot *parked = slot_new(slots, large, &slot->header);

    if (parked)
        yolo_slot_empty(slot);
    return parked;
}

/* The request that libfuse is shown in place of one that not every libfuse knows. */
static uint32_t
older_opcode(uint32_t opcode)
{
    switch (opcode) {
    case FUSE_SYNCFS:
        return FUSE_STATFS;
    case FUSE_TMPFILE:
        return FUSE_CREATE;
    case YOLO_FUSE_STATX:
        return FUSE_GETATTR;
    default:
        return opcode;
    }
}

void
yolo_slot_process(YoloSlot *slot, struct fuse_session *session)
{
    uint32_t opcode = older_opcode(slot->header.opcode);
    g_autofree struct fuse_in_header *copy =
        opcode != slot->header.opcode ? g_memdup2(&slot->header, slot->header.len) : NULL;
    struct fuse_buf buffer = {.size = slot->header.len, .mem = copy ? copy : &slot->header};

    if (copy)
        copy->opcode = opcode;
    slot->holder = yolo_thread_self();
    slot->postponed = false;
    current = slot;
    fuse_session_process_buf(session, &buffer);
    current = NULL;
}

void
yolo_slot_postpone(fuse_req_t req)
{
    current->postponed = true;
    fuse_reply_none(req);
}

void
yolo_slot_empty(YoloSlot *slot)
{
    slot->header.len = 0;
    slot->holder = 0;
    slot->memo = 0;
}

void
yolo_slot_free(YoloSlots *slots, YoloSlot *slot)
{
    if (slot->large)
        yolo_table_release(slots->large, (char *)slot - LARGE_OFFSET);
    else
        yolo_table_release(slots->small, slot);
}

void
yolo_slots_tidy(YoloSlots *slots)
{
    yolo_table_trim(slots->small);
    yolo_table_trim(slots->large);
}

YoloSlot *
yolo_slot_current(void)
{
    return current;
}

void
yolo_fs_blame_request(void)
{
    if (current)
        current->crashes++;
}
