#include "daemon/state.h"

#include "base/error.h"
#include "base/memory.h"
#include "cache/images.h"
#include "fs/fs.h"

#include <string.h>
#include <unistd.h>

#define MAGIC "yolofs\n"
#define ADVICE "; unmount it and mount it again when no file on it is open, or at the next boot"
#define LAYOUT                                                                             \
    (sizeof(YoloState) + sizeof(YoloNode) + sizeof(YoloHandle) + sizeof(YoloFuseRequest) + \
     sizeof(YoloImageRecord) + sizeof(YoloLayer))

YoloState *
yolo_state_create(GError **error)
{
    size_t size;
    int fd = yolo_memory_create("yolofs-state", sizeof(YoloState), error);
    YoloState *state = fd < 0 ? NULL : yolo_memory_map(fd, &size, error);

    if (!state)
        return NULL;
    memcpy(state->magic, MAGIC, sizeof state->magic);
    state->version = YOLO_STATE_VERSION;
    state->layout = LAYOUT;
    state->fd = fd;
    state->next_binary_fd = -1;
    return state;
}

YoloState *
yolo_state_resume(int fd, GError **error)
{
    size_t size;
    YoloState *state = yolo_memory_map(fd, &size, error);

    if (!state)
        return NULL;
    if (size < offsetof(YoloState, fd) || memcmp(state->magic, MAGIC, sizeof state->magic) != 0)
        yolo_fail(error, "descriptor %d is not the state of a mount", fd);
    else if (state->version != YOLO_STATE_VERSION)
        yolo_fail(error, "the mount's state is of version %u, and this yolofs reads only %d" ADVICE,
                  state->version, YOLO_STATE_VERSION);
    else if (state->layout != LAYOUT || size != sizeof *state ||
             state->features & ~(uint32_t)YOLO_STATE_PASSTHROUGH)
        yolo_fail(error, "the mount's state was laid out by an incompatible build" ADVICE);
    else if (state->features & YOLO_STATE_PASSTHROUGH && !yolo_fs_can_pass_through())
        yolo_fail(error, "the mount uses kernel passthrough, and this yolofs was built with a "
                         "libfuse older than 3.17" ADVICE);
    else
        return state;
    return NULL;
}

bool
yolo_state_has_keeper(const YoloState *state)
{
    return getppid() == state->keeper_pid;
}
