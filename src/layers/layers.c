#include "layers/layers_private.h"

#include "base/error.h"
#include "base/io.h"
#include "base/lock.h"
#include "store/store.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

enum {
    MAX_LAYERS = 16384
};

bool
yolo_layers_create(YoloTableState *state, GError **error)
{
    return yolo_table_create(state, "yolofs-layers", sizeof(YoloLayer), MAX_LAYERS, error);
}

static void
retire(YoloLayers *layers, YoloLayer *layer)
{
    if (!layer->retired)
        g_hash_table_remove(layers->by_path, layer->path);
    layer->retired = true;
    g_hash_table_remove(layers->entries, layer);
    layers->losses++;
}

/* Fills in a record for the directory that is at `path` now. The caller closes its `fd`. */
static bool
examine(YoloLayers *layers, const char *path, YoloLayer *found, GError **error)
{
    struct statx status;

    *found = (YoloLayer){.fd = yolo_open_beneath(layers->source_fd, path)};
    if (found->fd < 0 || yolo_stat(found->fd, "", &status) < 0)
        return yolo_fail_errno(error, "cannot find the layer %s", path);
    if (!S_ISDIR(status.stx_mode))
        return yolo_fail(error, "the layer %s is not a directory", path);
    g_strlcpy(found->path, path, sizeof found->path);
    found->root = yolo_fingerprint_of(&status);
    return true;
}

static void
name_mark(YoloLayer *layer)
{
    YoloFingerprint lasting = layer->root;

    lasting.device = yolo_filesystem_id(layer->fd);
    g_snprintf(layer->mark, sizeof layer->mark, "%016" G_GINT64_MODIFIER "x",
               (guint64)XXH3_64bits(&lasting, sizeof lasting));
}

/* The whole source stays the same layer, whatever is done to its root. */
static bool
is_same(const YoloLayer *layer, const YoloLayer *found)
{
    return !*layer->path || yolo_fingerprint_equal(&layer->root, &found->root);
}

/* Takes the descriptor of `found` if it is new. */
static uint64_t
enter(YoloLayers *layers, YoloLayer *found, GError **error)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    YoloLayer *layer = g_hash_table_lookup(layers->by_path, found->path);

    if (layer && is_same(layer, found)) {
        layer->stale_before = MAX(layer->stale_before, found->stale_before);
        return yolo_table_id(layers->table, layer);
    }
    if (layer)
        retire(layers, layer);
    layer = yolo_table_alloc(layers->table);
    if (!layer)
        return yolo_fail(error, "the source has more than %d layers", MAX_LAYERS);
    *layer = *found;
    found->fd = -1;
    g_hash_table_insert(layers->by_path, layer->path, layer);
    layers->additions++;
    return yolo_table_commit(layers->table, layer);
}

uint64_t
yolo_layers_start(YoloLayers *layers, const char *path, int64_t stale_before, GError **error)
{
    YoloLayer found;
    uint64_t id = 0;

    if (examine(layers, path, &found, error)) {
        name_mark(&found);
        found.marked = !*path;
        found.stale_before = stale_before;
        id = enter(layers, &found, error);
    }
    yolo_close(&found.fd);
    return id;
}

YoloLayers *
yolo_layers_attach(YoloTableState *state, int source_fd, bool immutable, const char *store,
                   YoloDescriptors *kept, GError **error)
{
    YoloTable *table = yolo_table_attach(state, kept, error);
    uint32_t cursor = 0;

    if (!table)
        return NULL;

    YoloLayers *layers = g_new(YoloLayers, 1);
    *layers = (YoloLayers){.source_fd = source_fd, .store = store, .table = table};
    layers->by_path = g_hash_table_new(g_str_hash, g_str_equal);
    layers->entries = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    pthread_mutex_init(&layers->lock, NULL);
    for (YoloLayer *layer; (layer = yolo_table_next(table, &cursor));) {
        if (!layer->retired)
            g_hash_table_insert(layers->by_path, layer->path, layer);
        yolo_descriptors_keep(kept, layer->fd);
    }
    if (immutable && yolo_table_count(table) == 0) {
        if (!yolo_layers_start(layers, "", 0, error))
            return NULL;
        yolo_descriptors_keep(kept, ((YoloLayer *)yolo_table_get(table, YOLO_WHOLE_SOURCE))->fd);
    }
    return layers;
}

char *
yolo_layers_path(YoloLayers *layers, uint64_t id)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    const YoloLayer *layer = yolo_table_get(layers->table, id);

    return layer ? g_strdup(layer->path) : NULL;
}

int
yolo_layers_open_root(YoloLayers *layers, uint64_t id)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    const YoloLayer *layer = yolo_table_get(layers->table, id);
    int fd = layer ? fcntl(layer->fd, F_DUPFD_CLOEXEC, 0) : -1;

    return fd >= 0 ? fd : layer ? -errno : -ESTALE;
}

int
yolo_layers_stat_root(YoloLayers *layers, uint64_t id, struct statx *status)
{
    g_auto(YoloFd) fd = yolo_layers_open_root(layers, id);

    return fd < 0 ? fd : yolo_stat(fd, "", status);
}

int64_t
yolo_layers_stale_before(YoloLayers *layers, uint64_t id)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    const YoloLayer *layer = yolo_table_get(layers->table, id);

    return layer ? layer->stale_before : 0;
}

uint64_t
yolo_layers_add_misses(YoloLayers *layers, uint64_t id, uint64_t bytes)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    YoloLayer *layer = yolo_table_get(layers->table, id);

    return layer ? layer->miss_bytes += bytes : 0;
}

bool
yolo_layers_is_current(YoloLayers *layers, uint64_t id)
{
    YOLO_LOCK_SCOPE(&layers->lock);
    const YoloLayer *layer = yolo_table_get(layers->table, id);

    return layer && !layer->retired;
}

bool
yolo_layers_has(YoloLayers *layers, const char *path)
{
    YOLO_LOCK_SCOPE(&layers->lock);

    return g_hash_table_contains(layers->by_path, path);
}

uint32_t
yolo_layers_count(YoloLayers *layers)
{
    YOLO_LOCK_SCOPE(&layers->lock);

    return g_hash_table_size(layers->by_path);
}

unsigned
yolo_layers_additions(const YoloLayers *layers)
{
    return layers->additions;
}

unsigned
yolo_layers_losses(const YoloLayers *layers)
{
    return layers->losses;
}

uint64_t
yolo_layers_recall(YoloLayers *layers, const char *path)
{
    pthread_mutex_lock(&layers->lock);
    const YoloLayer *known = g_hash_table_lookup(layers->by_path, path);
    uint64_t id = known ? yolo_table_id(layers->table, known) : 0;
    pthread_mutex_unlock(&layers->lock);
    if (id || !*path)
        return id;

    YoloLayer found;
    if (examine(layers, path, &found, NULL)) {
        name_mark(&found);

        g_auto(YoloFd) mark =
            yolo_store_open_state(layers->store, found.mark, YOLO_STATE_LAYER, false);
        found.marked = mark >= 0;
        id = found.marked ? enter(layers, &found, NULL) : 0;
    }
    yolo_close(&found.fd);
    return id;
}

static void
release(YoloLayers *layers, YoloLayer *layer)
{
    g_auto(YoloFd) fd = layer->fd;

    yolo_store_remove_state(layers->store, layer->mark, YOLO_STATE_LAYER);
    pthread_mutex_lock(&layers->lock);
    retire(layers, layer);
    yolo_table_release(layers->table, layer);
    pthread_mutex_unlock(&layers->lock);
}

static void
poll_layer(YoloLayers *layers, YoloLayer *layer)
{
    struct statx status;
    YoloLayer found;

    if (yolo_stat(layer->fd, "", &status) == 0 && status.stx_nlink == 0) {
        release(layers, layer);
        return;
    }
    if (!layer->marked) {
        g_auto(YoloFd) mark =
            yolo_store_open_state(layers->store, layer->mark, YOLO_STATE_LAYER, true);

        layer->marked = mark >= 0;
    }

    bool same = examine(layers, layer->path, &found, NULL) && is_same(layer, &found);
    yolo_close(&found.fd);

    YOLO_LOCK_SCOPE(&layers->lock);
    if (!same && !layer->retired)
        retire(layers, layer);
}

void
yolo_layers_poll(YoloLayers *layers)
{
    uint32_t cursor = 0;

    for (YoloLayer *layer; (layer = yolo_table_next(layers->table, &cursor));) {
        if (*layer->path)
            poll_layer(layers, layer);
    }
}
