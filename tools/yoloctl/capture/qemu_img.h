/* Running qemu-img, and describing an image in QEMU's option syntax. */
#pragma once

#include "chain.h"

#include <json-glib/json-glib.h>

/* Runs a program and returns its stdout. If it fails, the error is its first line of stderr. */
char *yolo_run_program(const char *const *argv, GError **error);

/* The options with which QEMU opens one image of a chain, apart from its backing file. */
GString *yolo_qemu_options(const YoloLink *link);

/* What qemu-img info says about the image. The format is probed if `link->format` is NULL. */
JsonObject *yolo_qemu_img_info(const YoloLink *link, GError **error);
