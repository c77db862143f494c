/* What bound_files.c, events.c, opening.c, retime.c and assume_unwritten.c share. */
#pragma once

#include "bind/bound_files.h"

#include <pthread.h>
#include <semaphore.h>

/* Reference counted, so that the last user closes `pin` outside the lock. */
struct YoloServedFile {
    atomic_uint references;
    YoloServed *owner;
    YoloFingerprint fingerprint; /* its device and inode are the key */
    YoloFingerprint previous;    /* before the last touch; a slow observer may still report it */
    uint64_t version;
    uint64_t inner_mount;
    GPtrArray *members; /* those that serve it, and the one that is being bound */
    YoloMap *map;       /* NULL until a member serves it */
    YoloSpare
        *_Atomic pin; /* O_PATH, or NULL; keeps the inode and its parents in the kernel's cache */
    bool touched;     /* a touch is under way, so the fingerprint may differ and the data not */
    bool unleased;    /* that touch holds no lease, so the size and the mtime must not differ */
};

struct YoloServed {
    const char *store;
    YoloDescriptors *descriptors;
    atomic_uint pins;
    atomic_bool any_due;
    atomic_bool store_failing;
    _Atomic int64_t opening_until; /* 0 once that is over */
    sem_t wake;

    pthread_rwlock_t lock;
    GHashTable *files;
    GHashTable *vouched; /* fingerprints */
    GPtrArray *residents;
    uint64_t serial;
    bool collects_wants;
    GHashTable *wants;
    GHashTable *sightings;
    GHashTable *sizes; /* those that are sought */
    GHashTable *paths; /* likewise */
    atomic_bool all_sought;
};

YoloServedFile *yolo_served_file_ref(YoloServedFile *file);
void yolo_served_file_unref(YoloServedFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloServedFile, yolo_served_file_unref)

/* Needs the lock. */
void yolo_served_make_due(YoloServed *served, YoloMember *member);

/* Takes the lock itself. */
bool yolo_served_is_vouched_for(YoloServed *served, const YoloFingerprint *seen);

/* Writes a copy of the member's binding to the store. Call it without the lock. */
void yolo_served_remember(YoloServed *served, const YoloMember *member);
