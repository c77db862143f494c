/*
 * Tells a boot from a probe. QEMU, libvirt and Nova all open a disk and read a little of it to
 * learn its format. That must load no image and prefill nothing, so a handle counts as a boot only
 * once it has read more than a probe would.
 */
#pragma once

#include "fs/core/private.h"

/* The cache is told at the read that makes the handle a boot. */
void yolo_boot_note_read(YoloFs *fs, YoloHandle *handle, uint64_t offset, uint64_t length);

/* For a handle that stays open. Its boot may be served wholly by the page cache, unseen. */
void yolo_boot_note_open(YoloFs *fs, YoloHandle *handle);
