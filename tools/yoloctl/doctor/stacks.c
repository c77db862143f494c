#include "checks.h"

#include "base/io.h"

#include <mntent.h>
#include <stdio.h>
#include <string.h>

static bool
is_mounted(GPtrArray *table, const char *path)
{
    g_autofree char *resolved = yolo_resolve(path);

    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *entry = table->pdata[i];

        if (g_strcmp0(entry->path, resolved) == 0 && yolo_mount_of(entry, &(YoloMount){0}))
            return true;
    }
    return false;
}

static void
check_fstab_line(YoloFindings *findings, GPtrArray *table, const struct mntent *line)
{
    g_autofree char *quoted = g_shell_quote(line->mnt_dir);

    if (!hasmntopt(line, "nofail")) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fstab",
                    "if %s fails to mount, the host's boot stops in emergency mode", line->mnt_dir);
        yolo_report_fix(findings,
                        "add nofail and x-systemd.before=SERVICE to its line in /etc/fstab");
    } else if (!hasmntopt(line, "x-systemd.before")) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fstab",
                    "guests and containers may start before %s is mounted", line->mnt_dir);
        yolo_report_fix(findings,
                        "add x-systemd.before=libvirtd.service, or the service that starts "
                        "them, to its line in /etc/fstab");
    }
    if (!is_mounted(table, line->mnt_dir)) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fstab", "%s is not mounted", line->mnt_dir);
        yolo_report_fix(findings, "run mount %s, which gives the reason if it fails", quoted);
    }
}

static void
check_fstab(YoloFindings *findings, GPtrArray *table)
{
    FILE *file = setmntent("/etc/fstab", "re");

    if (!file)
        return;
    for (const struct mntent *line; (line = getmntent(file));) {
        if (g_str_equal(line->mnt_type, "fuse.yolofs") && !hasmntopt(line, "noauto"))
            check_fstab_line(findings, table, line);
    }
    endmntent(file);
}

/* The last setting of `key` in Nova's files; GKeyFile would refuse their continued lines. */
static char *
nova_setting(const char *key)
{
    static const char *const files[] = {"/etc/nova/nova.conf", "/etc/nova/nova-compute.conf"};
    g_autofree char *pattern = g_strdup_printf("(?m)^%s[ \t]*[=:][ \t]*[\"']?(\\w+)", key);
    char *value = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *text = NULL;

        if (!g_file_get_contents(files[i], &text, NULL, NULL))
            continue;

        /* The captured values are at the odd indexes. */
        g_auto(GStrv) parts = g_regex_split_simple(pattern, text, G_REGEX_RAW, 0);
        for (guint part = 1; part < g_strv_length(parts); part += 2) {
            g_free(value);
            value = g_ascii_strdown(parts[part], -1);
        }
    }
    return value;
}

/* As oslo.config reads a boolean. */
static bool
is_false(const char *value)
{
    return value && g_strv_contains((const char *[]){"false", "no", "off", "0", NULL}, value);
}

static void
check_nova(YoloFindings *findings, const YoloMountEntry *entry)
{
    g_autofree char *type = nova_setting("images_type");
    g_autofree char *cow = nova_setting("use_cow_images");
    bool by_default = !type || g_str_equal(type, "default");

    if (by_default ? !is_false(cow) : g_str_equal(type, "qcow2"))
        return;
    yolo_report(findings, YOLO_FINDING_PROBLEM, "nova",
                "with images_type = %s, Nova's guests do not read from %s",
                by_default ? "flat" : type, entry->path);
    yolo_report_fix(findings,
                    "set images_type = qcow2 in [libvirt] on a node with no instances, or do "
                    "without yolofs there");
}

/* libvirt runs QEMU as a user of its own. */
static void
check_guests_may_enter(YoloFindings *findings, const YoloMountEntry *entry, bool is_for_guests)
{
    if (g_strv_contains((const char *const *)entry->options, "allow_other"))
        return;
    yolo_report(findings, is_for_guests ? YOLO_FINDING_PROBLEM : YOLO_FINDING_NOTE, "allow_other",
                "only its owner can enter %s, so libvirt's guests cannot read it", entry->path);
    yolo_report_fix(findings, "mount it again with -o allow_other");
}

void
yolo_check_stacks(YoloFindings *findings, GPtrArray *table, GArray *mounts)
{
    check_fstab(findings, table);
    for (guint i = 0; i < mounts->len; i++) {
        const YoloMountEntry *entry = g_array_index(mounts, YoloLiveMount, i).entry;
        bool is_novas = g_str_has_suffix(entry->path, "/_base");

        check_guests_may_enter(findings, entry, is_novas || strstr(entry->source, "/libvirt/"));
        if (is_novas)
            check_nova(findings, entry);
    }
}
