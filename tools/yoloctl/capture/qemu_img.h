/* Running qemu-img, and describing an image in QEMU's option syntax. */
#pragma once

#include "chain.h"

#include <json-glib/json-glib.h>

/* Runs a program to its end, and returns its output. Its first complaint becomes the error. */
char *yolo_run_program(const char *const *argv, GError **error);

/* The options with which QEMU opens a link, apart from its backing file. */
GString *yolo_qemu_options(const YoloLink *link);

/* What qemu-img info says of a link's header. Its format is probed if it is NULL. */
JsonObject *yolo_qemu_img_info(const YoloLink *link, GError **error);
