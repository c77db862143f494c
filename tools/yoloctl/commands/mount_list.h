/* What yoloctl status prints when it is given no mountpoint. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Lists every yolofs mount, as a table or as JSON. A dead or hung one is listed as such. */
bool yolo_print_mount_list(bool as_json, GError **error);
