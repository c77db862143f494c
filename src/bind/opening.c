/* How reads wait for a new mount to open its store's images. */
#include "bind/bound_files_private.h"

enum {
    MAX_OPENING_US = 1500000,
    OPENING_POLL_US = 2000,
};

void
yolo_served_begin_opening(YoloServed *served)
{
    served->opening_until = g_get_monotonic_time() + MAX_OPENING_US;
}

void
yolo_served_end_opening(YoloServed *served)
{
    served->opening_until = 0;
}

bool
yolo_served_is_opening(const YoloServed *served)
{
    return served->opening_until && g_get_monotonic_time() < served->opening_until;
}

void
yolo_served_await_opening(YoloServed *served)
{
    while (yolo_served_is_opening(served))
        g_usleep(OPENING_POLL_US);
}
