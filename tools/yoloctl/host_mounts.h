/* All of the host's yolofs mounts, for the commands that take no mountpoint. */
#pragma once

#include "control/mounts.h"

/*
 * One entry of `table` for each daemon that this user may control: that of its mountpoint, and not
 * of a later bind of it, unless only that is visible. The array borrows them.
 */
GPtrArray *yolo_controllable_mounts(GPtrArray *table);
