#include "copy.h"

#include "base/error.h"

/* What is not listed goes, so an element that libvirt gains later cannot reach the host. */
#define KEPT_SETTINGS                                                                         \
    "self::memory or self::currentMemory or self::maxMemory or self::vcpu or self::vcpus or " \
    "self::iothreads or self::iothreadids or self::os or self::sysinfo or self::features or " \
    "self::cpu or self::clock or self::pm or self::devices"

#define KEPT_DEVICES                                                                         \
    "self::emulator or self::controller or self::video or self::memballoon or self::hub or " \
    "self::iommu or self::panic or self::serial or self::console or "                        \
    "self::disk[not(@device='lun') and not(.//encryption) and "                              \
    "           (not(@type) or @type='file' or @type='block' or @type='volume')] or "        \
    "self::input[@type='mouse' or @type='tablet' or @type='keyboard'] or "                   \
    "self::rng[backend/@model='builtin' or backend='/dev/urandom'] or "                      \
    "self::tpm[backend/@type='emulator'] or self::memory[@model='dimm'] or "                 \
    "self::audio[@type='none']"

#define KEPT_INTERFACES "self::interface[@type='network' or @type='bridge' or @type='user']"

/* Within what is kept: the old identity, and ties to the host or to devices that went. */
static const char *const ties[] = {
    "@id",
    "sysinfo/system/entry[@name='uuid']",
    "vcpu/@cpuset | vcpu/@placement | cpu/numa/cell/@memAccess",
    "devices/memory/@access | devices/memory/source",
    "devices/*/alias | devices//seclabel",
    "devices/disk/throttlefilters",
    "devices/video/model/acceleration | devices/video/driver",
    "devices/tpm/backend/@persistent_state | devices/tpm/backend/*",
    "devices/interface/target | devices/interface/virtualport | devices/interface/source/@portid",
    "devices/serial/*[not(self::target or self::address)] | devices/serial/@tty",
    "devices/console/*[not(self::target or self::address)] | devices/console/@tty",
};

static char *
list_kinds(const GPtrArray *nodes)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GString *list = g_string_new(NULL);

    for (guint i = 0; i < nodes->len; i++) {
        char *kind = (char *)((xmlNode *)nodes->pdata[i])->name;

        if (g_hash_table_add(seen, kind))
            g_string_append_printf(list, "%s%s", list->len ? ", " : "", kind);
    }
    return g_string_free(list, FALSE);
}

static void
give_console(xmlNode *devices)
{
    if (!yolo_xml_first(devices, "serial | console"))
        yolo_xml_add(devices, "serial", NULL);

    g_autoptr(GPtrArray) ports = yolo_xml_all(devices, "serial | console");
    for (guint i = 0; i < ports->len; i++)
        yolo_xml_set(ports->pdata[i], "type", "pty");
}

char *
yolo_copy_isolate(xmlNode *domain, bool network)
{
    const char *unwanted = network ? "devices/*[not(" KEPT_DEVICES " or " KEPT_INTERFACES ")]"
                                   : "devices/*[not(" KEPT_DEVICES ")]";
    g_autoptr(GPtrArray) devices = yolo_xml_all(domain, unwanted);
    char *kinds = list_kinds(devices);

    yolo_xml_remove(domain, unwanted);
    yolo_xml_remove(domain, "*[not(" KEPT_SETTINGS ")]");
    for (size_t i = 0; i < G_N_ELEMENTS(ties); i++)
        yolo_xml_remove(domain, ties[i]);
    give_console(yolo_xml_first(domain, "devices"));
    return kinds;
}

/* Points `element` at a file in `scratch`. Where there is none to copy, libvirt makes it. */
static bool
copy_firmware(xmlNode *element, const char *scratch, GError **error)
{
    g_autofree char *old =
        yolo_xml_text(element, "@path | source/@file | text()[normalize-space()]");
    g_autofree char *path = g_build_filename(scratch, (const char *)element->name, NULL);

    yolo_xml_remove(element, "node() | @type[. != 'pflash']");
    if (yolo_xml_first(element, "self::varstore"))
        yolo_xml_set(element, "path", path);
    else
        xmlNodeAddContent(element, BAD_CAST path);
    if (!old || !g_file_test(g_strstrip(old), G_FILE_TEST_EXISTS))
        return true;

    g_autoptr(GFile) from = g_file_new_for_path(old);
    g_autoptr(GFile) to = g_file_new_for_path(path);
    return g_file_copy(from, to, G_FILE_COPY_TARGET_DEFAULT_PERMS, NULL, NULL, NULL, error);
}

bool
yolo_copy_settle(xmlNode *domain, const char *scratch, GError **error)
{
    g_autofree char *name = g_path_get_basename(scratch);

    yolo_xml_add(domain, "name", name);

    /* Left to choose the place of the UEFI variables, libvirt would keep them after the boot. */
    xmlNode *os =
        yolo_xml_first(domain, "os[not(nvram or varstore) and not(loader/@stateless='yes') and "
                               "(@firmware='efi' or loader[@type='pflash' and @readonly='yes'])]");
    if (os)
        yolo_xml_add(os, "nvram", NULL);

    g_autoptr(GPtrArray) writable =
        yolo_xml_all(domain, "os/nvram | os/varstore | "
                             "os/loader[@type='pflash' and not(@readonly='yes')]");
    for (guint i = 0; i < writable->len; i++) {
        if (!copy_firmware(writable->pdata[i], scratch, error))
            return false;
    }
    return true;
}
