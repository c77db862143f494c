#include "preload.h"

#include "base/io.h"
#include "base/mounts.h"
#include "control/client.h"

#include <stdlib.h>

/* The yolofs mount that `path` is on, and the path relative to that mount's source. */
static const YoloMountEntry *
find_mount(GPtrArray *table, const char *path, char **relative)
{
    uint64_t device;
    bool is_root;

    if (!yolo_device_at(path, &device, &is_root))
        return NULL;
    for (guint i = table->len; i-- > 0;) {
        const YoloMountEntry *entry = table->pdata[i];
        const char *rest = yolo_path_beneath(path, entry->path);

        if (rest && entry->device == device && yolo_mount_of(entry, &(YoloMount){0})) {
            *relative = g_build_filename(entry->root + 1, rest, NULL);
            return entry;
        }
    }
    return NULL;
}

void
yolo_preload(xmlNode *domain)
{
    g_autoptr(GPtrArray) files = yolo_xml_all(domain, "devices/disk//source/@file");
    g_autoptr(GPtrArray) table = yolo_mount_table(NULL);

    for (guint i = 0; table && i < files->len; i++) {
        g_autofree char *path = yolo_xml_text(files->pdata[i], ".");
        g_autofree char *resolved = realpath(path, NULL);
        g_autofree char *relative = NULL;
        const YoloMountEntry *mount = resolved ? find_mount(table, resolved, &relative) : NULL;
        YoloRequest request = {.verb = YOLO_VERB_EXPECT_BOOT, .paths = (char *[]){relative, NULL}};
        GVariant *reply = mount ? yolo_client_call(mount->path, &request, NULL) : NULL;

        g_clear_pointer(&reply, g_variant_unref);
    }
}
