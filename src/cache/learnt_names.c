/* The names of learnt boot images: see learnt.h. */
#include "cache/learnt.h"

char *
yolo_cache_learnt_name(const YoloCache *cache, const char *path)
{
    g_autofree char *whole = g_build_filename(cache->state->source, path, NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, whole, -1);
    g_autofree char *plain = g_strdup(path);

    g_strcanon(plain, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._", '-');
    return g_strdup_printf(YOLO_LEARNT_PREFIX "%.40s-%.12s", plain, hash);
}

bool
yolo_learnt_is_name(const YoloCache *cache, const char *name, const char *path)
{
    g_autofree char *proper =
        g_str_has_prefix(name, YOLO_LEARNT_PREFIX) ? yolo_cache_learnt_name(cache, path) : NULL;

    return g_strcmp0(proper, name) == 0;
}
