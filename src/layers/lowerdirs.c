#include "layers/lowerdirs.h"

#include "base/error.h"
#include "base/io.h"

#include <string.h>

static char *
path_from(const char *base, const char *path)
{
    return g_path_is_absolute(path) ? g_strdup(path) : g_build_filename(base, path, NULL);
}

static const char *
first_relative(const YoloOverlayOptions *options)
{
    for (char **path = options->lower; *path; path++) {
        if (!g_path_is_absolute(*path))
            return *path;
    }
    if (options->upper && !g_path_is_absolute(options->upper))
        return options->upper;
    return options->work && !g_path_is_absolute(options->work) ? options->work : NULL;
}

/*
 * The kernel does not keep the directory that an engine mounted from. Docker's and Podman's is
 * above the mountpoint, and containerd's is above the upperdir.
 */
char *
yolo_lowerdirs_base(const YoloOverlayOptions *options, const char *mountpoint, GError **error)
{
    const char *relative = first_relative(options);
    const char *upper = options->upper;
    g_autofree char *directory = g_strdup(upper && g_path_is_absolute(upper) ? upper : mountpoint);
    g_autofree char *found = NULL;
    guint count = 0;

    if (g_strv_contains((const char *const *)options->lower, "")) {
        yolo_fail(error, "the overlay has data-only layers");
        return NULL;
    }
    if (!relative)
        return g_strdup("/");
    while (!g_str_equal(directory, "/")) {
        g_autofree char *child = g_steal_pointer(&directory);

        directory = g_path_get_dirname(child);

        g_autofree char *path = path_from(directory, relative);
        if (g_file_test(path, G_FILE_TEST_IS_DIR) && count++ == 0)
            found = g_strdup(directory);
    }
    if (count == 1)
        return g_steal_pointer(&found);
    yolo_fail(error, "cannot tell which directory is the overlay's \"%s\"", relative);
    return NULL;
}

GStrv
yolo_lowerdirs_resolve(GStrv paths, const char *base, GError **error)
{
    g_auto(GStrv) layers = g_new0(char *, g_strv_length(paths) + 1);

    for (size_t i = 0; paths[i]; i++) {
        g_autofree char *path = path_from(base, paths[i]);

        if (!(layers[i] = yolo_resolve(path))) {
            yolo_fail_errno(error, "cannot find the layer %s", path);
            return NULL;
        }
    }
    return g_steal_pointer(&layers);
}

/* Podman's are ID/mapped/N/..., and containerd's ovl-idmappedN/.... */
static bool
is_idmapped(const YoloOverlayOptions *options)
{
    const char *first = options->lower[0];

    return options->upper && first && (strstr(first, "/mapped/") || strstr(first, "/ovl-idmapped"));
}

/* Both map the directory that has all layers, so a path's last two names hold there too. */
static GStrv
resolve_idmapped(const YoloOverlayOptions *options, GError **error)
{
    g_autofree char *container = g_path_get_dirname(options->upper);
    g_autofree char *home = g_path_get_dirname(container);
    g_auto(GStrv) tails = g_new0(char *, g_strv_length(options->lower) + 1);

    for (size_t i = 0; options->lower[i]; i++) {
        g_autofree char *parent = g_path_get_dirname(options->lower[i]);
        const char *slash = strrchr(parent, '/');

        tails[i] = g_strdup(options->lower[i] + (slash ? slash + 1 - parent : 0));
    }
    return yolo_lowerdirs_resolve(tails, home, error);
}

GStrv
yolo_lowerdirs_find_layers(const YoloOverlayOptions *options, const char *mountpoint,
                           GError **error)
{
    if (is_idmapped(options))
        return resolve_idmapped(options, error);

    g_autofree char *base = yolo_lowerdirs_base(options, mountpoint, error);
    return base ? yolo_lowerdirs_resolve(options->lower, base, error) : NULL;
}

/* With the containerd image store it is named like any other, and only its contents tell. */
bool
yolo_layer_is_dockers_init(const char *layer)
{
    static const char *const contents[] = {".dockerenv", "dev", "etc", "proc", "sys", NULL};

    if (g_str_has_suffix(layer, "-init/diff"))
        return true;

    g_autofree char *marker = g_build_filename(layer, contents[0], NULL);
    g_autoptr(GDir) directory =
        g_file_test(marker, G_FILE_TEST_EXISTS) ? g_dir_open(layer, 0, NULL) : NULL;
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        if (!g_strv_contains(contents, name))
            return false;
    }
    return directory != NULL;
}
