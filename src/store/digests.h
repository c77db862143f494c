/*
 * NAME.digest in the store: the SHA-256 that NAME.yolo has at one fingerprint. With it an image's
 * bindings apply before its last byte has been read. Like a binding, it never becomes false. The
 * file's own mtime is the time of the image's last boot.
 */
#pragma once

#include "base/fingerprint.h"
#include "image/reader.h"

/* `file` is the fingerprint of the .yolo, at which it must have been stable. */
void yolo_digest_remember(const char *store, const char *name, uint64_t epoch,
                          const YoloFingerprint *file, const YoloDigest *digest);
bool yolo_digest_recall(const char *store, const char *name, uint64_t epoch,
                        const YoloFingerprint *file, YoloDigest *digest);

/* In microseconds of the real clock; 0 is never. */
void yolo_boot_time_remember(const char *store, const char *name, int64_t time);
int64_t yolo_boot_time_recall(const char *store, const char *name);
