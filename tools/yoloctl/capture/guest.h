/* The throwaway guest that a capture boots by itself: of a disk, or of a libvirt domain. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    /* As given; any may be NULL or false. */
    char *disk;
    char *format;
    char *qemu;
    gboolean kvm;
    char *domain;
    char *connect;
    gboolean network;
    GStrv allow;

    GStrv command; /* boots it, prints its console, and leaves nothing behind at SIGTERM */
    GStrv paths;   /* its files on the mount, relative to the mountpoint */
} YoloGuest;

bool yolo_guest_is_wanted(const YoloGuest *guest);

/* Checks that the options go together. `extra` is what followed "--". */
bool yolo_guest_check(const YoloGuest *guest, char **extra, GError **error);

/* Looks at the disks, and fills in the rest. */
bool yolo_guest_prepare(YoloGuest *guest, const char *mountpoint, char **extra, GError **error);

void yolo_guest_clear(YoloGuest *guest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloGuest, yolo_guest_clear)
