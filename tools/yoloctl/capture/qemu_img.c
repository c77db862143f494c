#include "qemu_img.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>

char *
yolo_run_program(const char *const *argv, GError **error)
{
    g_autofree char *output = NULL;
    g_autofree char *errors = NULL;
    int status = 0;

    if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output, &errors,
                      &status, error))
        return NULL;
    if (status == 0)
        return g_steal_pointer(&output);
    errors[strcspn(errors, "\n")] = '\0';
    yolo_fail(error, "%s%s", *errors ? errors : argv[0], *errors ? "" : " failed");
    return NULL;
}

static void
append_file(GString *options, const char *node, const YoloDiskFile *file)
{
    g_autoptr(GString) path = g_string_new(file->path);

    g_string_replace(path, ",", ",,", 0);
    g_string_append_printf(options, ",%s.driver=%s,%s.filename=%s", node,
                           file->is_device ? "host_device" : "file", node, path->str);
}

GString *
yolo_qemu_options(const YoloLink *link)
{
    GString *options = g_string_new(link->format);

    /* The format may come from another image's header. */
    g_string_replace(options, ",", ",,", 0);
    g_string_prepend(options, "driver=");
    if (link->slice.size)
        g_string_append_printf(options,
                               ",file.driver=raw,file.offset=%" PRIu64 ",file.size=%" PRIu64,
                               link->slice.offset, link->slice.size);
    append_file(options, link->slice.size ? "file.file" : "file", &link->file);
    if (link->data.path)
        append_file(options, "data-file", &link->data);
    return options;
}

JsonObject *
yolo_qemu_img_info(const YoloLink *link, GError **error)
{
    g_autoptr(GString) options = link->format ? yolo_qemu_options(link) : NULL;
    const char *argv[] = {"qemu-img",
                          "info",
                          "--output=json",
                          options ? "--image-opts" : "--",
                          options ? options->str : link->file.path,
                          NULL};
    g_autoptr(GError) why = NULL;
    g_autofree char *output = yolo_run_program(argv, &why);
    g_autoptr(JsonNode) info = output ? json_from_string(output, NULL) : NULL;

    if (info && JSON_NODE_HOLDS_OBJECT(info))
        return json_node_dup_object(info);
    if (!why)
        yolo_fail(error, "qemu-img gave no description of %s", link->file.path);
    else if (why->domain == G_SPAWN_ERROR)
        yolo_fail(error, "%s; install qemu-img", why->message);
    else
        yolo_fail(error, "%s", why->message);
    return NULL;
}
