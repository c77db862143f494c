#include "layers/overlay_options.h"

#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static const struct {
    const char *name;
    unsigned long flag;
} flags[] = {
    {"rw", 0},
    {"ro", MS_RDONLY},
    {"nosuid", MS_NOSUID},
    {"nodev", MS_NODEV},
    {"noexec", MS_NOEXEC},
    {"noatime", MS_NOATIME},
    {"nodiratime", MS_NODIRATIME},
    {"relatime", MS_RELATIME},
    {"nosymfollow", MS_NOSYMFOLLOW},
    {"sync", MS_SYNCHRONOUS},
    {"dirsync", MS_DIRSYNC},
    {"lazytime", MS_LAZYTIME},
    {"seclabel", 0}, /* SELinux reports this; it is not asked for */
};

static bool
add_flag(unsigned long *set, const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (g_str_equal(name, flags[i].name)) {
            *set |= flags[i].flag;
            return true;
        }
    }
    return false;
}

/* Takes one path from `*text`, up to a `separator` that no backslash protects. */
static char *
take_path(const char **text, char separator)
{
    GString *path = g_string_new(NULL);
    const char *at = *text;

    for (; *at && *at != separator; at++) {
        at += *at == '\\' && at[1];
        g_string_append_c(path, *at);
    }
    *text = *at ? at + 1 : at;
    return g_string_free(path, FALSE);
}

static const char *
value_of(const char *option, const char *prefix)
{
    return g_str_has_prefix(option, prefix) ? option + strlen(prefix) : NULL;
}

/* A data-only layer, which follows "::", leaves an empty name or a datadir+ option. */
static bool
add_directories(YoloOverlayOptions *options, GStrvBuilder *lower, const char *option)
{
    const char *value;

    if ((value = value_of(option, "lowerdir="))) {
        while (*value) {
            g_autofree char *path = take_path(&value, ':');
            g_strv_builder_add(lower, path);
        }
    } else if ((value = value_of(option, "lowerdir+="))) {
        g_strv_builder_add(lower, value);
    } else if ((value = value_of(option, "upperdir="))) {
        options->upper = take_path(&value, '\0');
    } else if ((value = value_of(option, "workdir="))) {
        options->work = take_path(&value, '\0');
    }
    return value != NULL;
}

void
yolo_overlay_options_parse(YoloOverlayOptions *options, const YoloMountEntry *entry, GStrv words)
{
    g_autoptr(GStrvBuilder) lower = g_strv_builder_new();
    g_autoptr(GStrvBuilder) others = g_strv_builder_new();

    for (char **option = entry->mount_options; *option; option++)
        add_flag(&options->mount_flags, *option);
    if (!(options->mount_flags & (MS_NOATIME | MS_RELATIME)))
        options->mount_flags |= MS_STRICTATIME;

    for (char **option = words; *option; option++) {
        if (!add_flag(&options->filesystem_flags, *option) &&
            !add_directories(options, lower, *option))
            g_strv_builder_add(others, *option);
        if (g_str_equal(*option, "volatile") || g_str_equal(*option, "fsync=volatile"))
            options->is_volatile = true;
    }
    options->lower = g_strv_builder_end(lower);
    options->others = g_strv_builder_end(others);
    options->propagation = strstr(entry->tags, "shared:")      ? MS_SHARED
                           : strstr(entry->tags, "unbindable") ? MS_UNBINDABLE
                                                               : MS_PRIVATE;
}

void
yolo_overlay_options_clear(YoloOverlayOptions *options)
{
    g_strfreev(options->lower);
    g_free(options->upper);
    g_free(options->work);
    g_strfreev(options->others);
}

bool
yolo_overlay_options_have_index(const YoloOverlayOptions *options)
{
    const char *const *others = (const char *const *)options->others;
    g_autofree char *by_default = NULL;

    if (!options->upper || g_strv_contains(others, "index=off"))
        return false;

    /* The table leaves out an option that has its default value. */
    return g_strv_contains(others, "index=on") ||
           (g_file_get_contents("/sys/module/overlay/parameters/index", &by_default, NULL, NULL) &&
            *by_default == 'Y');
}

static void
append_path(GString *text, const char *prefix, const char *path)
{
    g_string_append(text, prefix);
    for (; *path; path++) {
        if (strchr("\\,:", *path))
            g_string_append_c(text, '\\');
        g_string_append_c(text, *path);
    }
}

char *
yolo_overlay_options_format(const YoloOverlayOptions *options, GStrv lower, bool with_xino)
{
    GString *text = g_string_new(NULL);

    for (char **path = lower; *path; path++)
        append_path(text, path == lower ? "lowerdir=" : ":", *path);
    if (options->upper) {
        append_path(text, ",upperdir=", options->upper);
        append_path(text, ",workdir=", options->work);
    }
    for (char **option = options->others; *option; option++)
        g_string_append_printf(text, ",%s", *option);

    /* The last mention of an option counts. */
    if (with_xino)
        g_string_append(text, ",xino=on");
    return g_string_free(text, text->len >= (size_t)sysconf(_SC_PAGESIZE));
}
