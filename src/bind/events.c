/* How requests tell the cache's thread what to load and to bind. */
#include "bind/bound_files_private.h"

enum {
    MAX_WANTS = 4096,
    MAX_TOUCHED = 2048,
};

void
yolo_served_make_due(YoloServed *served, YoloMember *member)
{
    member->due = true;
    if (!atomic_exchange(&served->any_due, true))
        sem_post(&served->wake);
}

static void
add_want(YoloServed *served, const char *path, int64_t now)
{
    if (!served->wants) {
        served->wants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        sem_post(&served->wake);
    }
    if (g_hash_table_size(served->wants) < MAX_WANTS)
        g_hash_table_insert(served->wants, g_strdup(path), g_memdup2(&now, sizeof now));
}

static void *
size_key(uint64_t size)
{
    return GSIZE_TO_POINTER(size);
}

static void
sighting_free(void *sighting)
{
    g_strfreev(((YoloSighting *)sighting)->layers);
    g_free(sighting);
}

/* Takes its layers. */
static void
add_sighting(YoloServed *served, const char *path, YoloSighting sighting)
{
    if (!served->sightings) {
        served->sightings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, sighting_free);
        sem_post(&served->wake);
    }

    const YoloSighting *earlier = g_hash_table_lookup(served->sightings, path);
    sighting.booted_at = MAX(sighting.booted_at, earlier ? earlier->booted_at : 0);
    if (g_hash_table_size(served->sightings) < MAX_WANTS)
        g_hash_table_insert(served->sightings, g_strdup(path),
                            g_memdup2(&sighting, sizeof sighting));
    else
        g_strfreev(sighting.layers);
}

static bool
has_top(const YoloResident *resident, const char *layer)
{
    return g_strv_contains((const char *const *)resident->tops, layer);
}

YoloCover
yolo_served_notice(YoloServed *served, const YoloFingerprint *file, const char *path, bool booting)
{
    int64_t now = g_get_real_time();
    bool known = false;
    bool sought = !served->all_sought;

    pthread_rwlock_wrlock(&served->lock);
    for (guint i = 0; i < served->residents->len; i++) {
        const YoloResident *resident = served->residents->pdata[i];
        YoloMember *member = file ? g_hash_table_lookup(resident->by_path, path) : NULL;

        if (file ? member && booting : has_top(resident, path))
            resident->usage->wanted_at = resident->usage->booted_at = now;
        if (member &&
            (!member->served || !yolo_fingerprint_same_file(&member->served->fingerprint, file)))
            yolo_served_make_due(served, member);
        known |= member && member->equal_count > member->block_count / 2 && !member->due;
        sought |= member != NULL;
    }

    bool candidate = file && g_hash_table_contains(served->sizes, size_key(file->size));
    sought |= g_hash_table_contains(served->paths, path);
    if (candidate && !known)
        add_sighting(served, path, (YoloSighting){*file, NULL, booting ? now : 0});
    if (booting && served->collects_wants)
        add_want(served, path, now);
    pthread_rwlock_unlock(&served->lock);
    return sought ? YOLO_COVER_NAMED : candidate ? YOLO_COVER_SAME_SIZE : YOLO_COVER_NONE;
}

void
yolo_served_count_misses(YoloServed *served, const char *path, uint64_t bytes)
{
    pthread_rwlock_rdlock(&served->lock);
    for (guint i = 0; i < served->residents->len; i++) {
        const YoloResident *resident = served->residents->pdata[i];

        if (g_hash_table_contains(resident->by_path, path))
            resident->usage->miss_bytes += bytes;
    }
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_notice_start(YoloServed *served, const char *const *layers)
{
    YoloSighting start = {.layers = g_strdupv((char **)layers), .booted_at = g_get_real_time()};

    pthread_rwlock_wrlock(&served->lock);
    add_sighting(served, layers[0], start);
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_seek_size(YoloServed *served, uint64_t size)
{
    pthread_rwlock_wrlock(&served->lock);
    g_hash_table_add(served->sizes, size_key(size));
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_seek_path(YoloServed *served, const char *path)
{
    pthread_rwlock_wrlock(&served->lock);
    g_hash_table_add(served->paths, g_strdup(path));
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_seek_only(YoloServed *served, GHashTable *sizes, GHashTable *paths)
{
    pthread_rwlock_wrlock(&served->lock);
    g_autoptr(GHashTable) old_sizes = served->sizes;
    g_autoptr(GHashTable) old_paths = served->paths;
    served->sizes = sizes;
    served->paths = paths;
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_finish_seeking(YoloServed *served)
{
    served->all_sought = true;
}

GHashTable *
yolo_served_take_sightings(YoloServed *served)
{
    pthread_rwlock_wrlock(&served->lock);
    GHashTable *sightings = g_steal_pointer(&served->sightings);
    pthread_rwlock_unlock(&served->lock);
    return sightings;
}

void
yolo_served_set_tops(YoloServed *served, YoloResident *resident, GStrv tops)
{
    pthread_rwlock_wrlock(&served->lock);
    g_strfreev(resident->tops);
    resident->tops = g_strdupv(tops);
    pthread_rwlock_unlock(&served->lock);
}

static void
add_touched(GPtrArray *paths, GHashTable *seen, uint32_t root, const char *path)
{
    if (root != 0 && paths->len < MAX_TOUCHED && g_hash_table_add(seen, (char *)path))
        g_ptr_array_add(paths, g_strdup(path));
}

GStrv
yolo_served_touched(YoloServed *served, const char *top_layer)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *paths = g_ptr_array_new();

    pthread_rwlock_rdlock(&served->lock);
    for (guint i = 0; i < served->residents->len; i++) {
        const YoloResident *resident = served->residents->pdata[i];
        const YoloImageIndex *index = resident->index;

        if (!has_top(resident, top_layer))
            continue;
        for (uint32_t file = 0; file < index->file_count; file++)
            add_touched(paths, seen, index->files[file].root, index->files[file].path);
        for (uint32_t name = 0; name < index->name_count; name++)
            add_touched(paths, seen, index->names[name].root, index->names[name].path);
    }
    pthread_rwlock_unlock(&served->lock);
    g_ptr_array_add(paths, NULL);
    return (GStrv)g_ptr_array_free(paths, FALSE);
}

bool
yolo_served_take_due(YoloServed *served, YoloMember *member)
{
    pthread_rwlock_wrlock(&served->lock);
    bool due = member->due;
    member->due = false;
    pthread_rwlock_unlock(&served->lock);
    return due;
}

bool
yolo_served_take_any_due(YoloServed *served)
{
    return atomic_exchange(&served->any_due, false);
}

void
yolo_served_collect_wants(YoloServed *served, bool collect)
{
    pthread_rwlock_wrlock(&served->lock);
    served->collects_wants = collect;
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_take_wants(YoloServed *served, GHashTable *wants)
{
    GHashTableIter each;

    pthread_rwlock_wrlock(&served->lock);
    g_autoptr(GHashTable) fresh = g_steal_pointer(&served->wants);
    pthread_rwlock_unlock(&served->lock);
    if (!fresh)
        return;
    g_hash_table_iter_init(&each, fresh);
    for (void *path, *time; g_hash_table_iter_next(&each, &path, &time);) {
        g_hash_table_iter_steal(&each);
        g_hash_table_insert(wants, path, time);
    }
}

void
yolo_served_await(YoloServed *served, int64_t microseconds)
{
    int64_t until = g_get_monotonic_time() + microseconds;
    struct timespec deadline = {until / G_USEC_PER_SEC, until % G_USEC_PER_SEC * 1000};

    sem_clockwait(&served->wake, CLOCK_MONOTONIC, &deadline);
}
