/* The metadata of layers that is kept in RAM. */
#include "layers/layers_private.h"

#include "base/io.h"
#include "base/lock.h"

#include <string.h>

/* Needs the lock. */
static GHashTable *
entries_of(YoloLayers *layers, const YoloLayer *layer)
{
    GHashTable *entries = g_hash_table_lookup(layers->entries, layer);

    if (!entries) {
        entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                        (GDestroyNotify)yolo_entry_unref);
        g_hash_table_insert(layers->entries, (void *)layer, entries);
    }
    return entries;
}

YoloEntry *
yolo_layers_entry(YoloLayers *layers, uint64_t id, const char *path)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    const YoloLayer *layer = yolo_table_get(layers->table, id);
    YoloEntry *entry = layer ? g_hash_table_lookup(entries_of(layers, layer), path) : NULL;

    return entry ? yolo_entry_ref(entry) : NULL;
}

/* Only the thread that polls releases a record, so that thread may use one without the lock. */
static void
read_entry(YoloLayers *layers, YoloBoundFiles *bound_files, YoloLayer *layer, const char *path)
{
    YoloEntry *entry = yolo_entry_read(layer->fd, yolo_path_beneath(path, layer->path));

    /* Requests will not check this file, whose inode number a deleted one may have had. */
    if (entry) {
        YoloFingerprint seen = yolo_fingerprint_of(&entry->status);

        yolo_bound_check(bound_files, &seen);
    }

    YOLO_LOCK_SCOPE(&layers->lock);
    if (entry)
        g_hash_table_replace(entries_of(layers, layer), g_strdup(path), entry);
    else
        g_hash_table_remove(entries_of(layers, layer), path);
}

/* Reads the name and the directories above it. A directory's listing tells what is missing. */
static void
warm_name(YoloLayers *layers, YoloBoundFiles *bound_files, uint64_t id, const char *name)
{
    YoloLayer *layer = yolo_table_get(layers->table, id);

    if (!layer)
        return;

    g_autofree char *path = g_build_filename(layer->path, name, NULL);
    for (size_t root = strlen(layer->path);;) {
        g_autoptr(YoloEntry) known = yolo_layers_entry(layers, id, path);
        char *slash = strrchr(path + root, '/');

        if (known)
            return;
        read_entry(layers, bound_files, layer, path);
        if (!path[root])
            return;
        *(slash ? slash : path) = '\0';
    }
}

typedef struct {
    YoloLayers *layers;
    YoloBoundFiles *bound_files;
    const char *const *roots;
    uint64_t *ids;
    GHashTable *prefetched; /* NULL if there is no prefetch */
} Warming;

static void
warm_or_prefetch(const Warming *warming, uint32_t root, const char *name)
{
    const char *top = warming->roots[root];

    warm_name(warming->layers, warming->bound_files, warming->ids[root], name);
    if (warming->ids[root] || !warming->prefetched || !top || !*top)
        return;

    g_autofree char *path = g_build_filename(top, name, NULL);
    while (strlen(path) >= strlen(top) && g_hash_table_add(warming->prefetched, g_strdup(path))) {
        g_autoptr(YoloEntry) entry G_GNUC_UNUSED =
            yolo_entry_read(warming->layers->source_fd, path);
        char *slash = strrchr(path, '/');

        *(slash ? slash : path) = '\0';
    }
}

void
yolo_layers_warm(YoloLayers *layers, YoloBoundFiles *bound_files, const YoloImageIndex *index,
                 const char *const *roots, bool prefetch)
{
    g_autofree uint64_t *ids = g_new(uint64_t, index->layer_count + 1);
    g_autoptr(GHashTable) prefetched =
        prefetch ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) : NULL;
    Warming warming = {layers, bound_files, roots, ids, prefetched};

    for (uint32_t root = 0; root <= index->layer_count; root++) {
        ids[root] = roots[root] ? yolo_layers_recall(layers, roots[root]) : 0;
        warm_or_prefetch(&warming, root, "");
    }
    for (uint32_t i = 0; i < index->file_count; i++)
        warm_or_prefetch(&warming, index->files[i].root, index->files[i].path);
    for (uint32_t i = 0; i < index->name_count; i++)
        warm_or_prefetch(&warming, index->names[i].root, index->names[i].path);
}

static GPtrArray *
paths_in_ram(YoloLayers *layers, const YoloLayer *layer)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter entries;

    g_hash_table_iter_init(&entries, entries_of(layers, layer));
    for (void *path; g_hash_table_iter_next(&entries, &path, NULL);)
        g_ptr_array_add(paths, g_strdup(path));
    return paths;
}

void
yolo_layers_refresh(YoloLayers *layers, YoloBoundFiles *bound_files)
{
    uint32_t cursor = 0;

    for (YoloLayer *layer; (layer = yolo_table_next(layers->table, &cursor));) {
        g_autoptr(GPtrArray) paths = paths_in_ram(layers, layer);

        for (guint i = 0; i < paths->len; i++)
            read_entry(layers, bound_files, layer, paths->pdata[i]);
    }
}

static gboolean
is_not_among(void *layer, void *value G_GNUC_UNUSED, void *paths)
{
    return !g_hash_table_contains(paths, ((const YoloLayer *)layer)->path);
}

void
yolo_layers_keep_only(YoloLayers *layers, GHashTable *paths)
{
    YOLO_LOCK_SCOPE(&layers->lock);

    g_hash_table_foreach_remove(layers->entries, is_not_among, paths);
}
