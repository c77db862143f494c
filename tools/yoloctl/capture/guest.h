/* The throwaway guest that capture --disk or capture --domain boots. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    /* The options as typed; any may be NULL or false. */
    char *disk;
    char *format;
    char *qemu;
    gboolean kvm;
    char *domain;
    char *connect;
    gboolean network;
    GStrv allow;

    GStrv command; /* boots the guest, prints its console, and cleans up at SIGTERM */
    GStrv paths;   /* its files on the mount, relative to the mountpoint */
} YoloGuest;

bool yolo_guest_is_wanted(const YoloGuest *guest);

/* Checks that the options go together. `extra` is what followed "--". */
bool yolo_guest_check(const YoloGuest *guest, char **extra, GError **error);

/* Reads the disks' headers, and fills in `command` and `paths`. */
bool yolo_guest_prepare(YoloGuest *guest, const char *mountpoint, char **extra, GError **error);

void yolo_guest_clear(YoloGuest *guest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloGuest, yolo_guest_clear)
