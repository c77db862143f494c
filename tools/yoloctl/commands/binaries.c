/*
 * yoloctl binaries: the host's programs and libraries that run when a guest or container starts.
 * They are often larger than what the start reads from its image.
 */
#include "base/error.h"
#include "base/io.h"
#include "command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Engines keep their helpers off PATH. */
static const char *const directories[] = {"/usr/local/sbin",
                                          "/usr/local/bin",
                                          "/usr/sbin",
                                          "/usr/bin",
                                          "/sbin",
                                          "/bin",
                                          "/usr/libexec",
                                          "/usr/libexec/docker",
                                          "/usr/libexec/podman",
                                          "/usr/lib/podman",
                                          NULL};

#define RUNTIME "runc yolo-runc"

/*
 * At least one of the programs in `main` must be installed. ARCH stands for this machine's
 * architecture.
 */
static const struct {
    const char *name;
    const char *main;
    const char *helpers;
} groups[] = {
    {"docker", "dockerd",
     "docker docker-init docker-proxy containerd containerd-shim-runc-v2 " RUNTIME},
    {"containerd", "containerd", "ctr containerd-shim-runc-v2 " RUNTIME},
    {"podman", "podman", "conmon crun catatonit netavark aardvark-dns " RUNTIME},
    {"qemu", "qemu-system-ARCH qemu-kvm", "qemu-img"},
};

static char *
find_program(const char *name)
{
    char *path = g_find_program_in_path(name);

    for (const char *const *at = directories; !path && !strchr(name, '/') && *at; at++) {
        g_autofree char *candidate = g_build_filename(*at, name, NULL);

        path = g_find_program_in_path(candidate);
    }
    return path;
}

static void
add_file(GPtrArray *files, const char *path)
{
    g_autofree char *resolved = yolo_resolve(path);

    if (resolved && !g_ptr_array_find_with_equal_func(files, resolved, g_str_equal, NULL))
        g_ptr_array_add(files, g_steal_pointer(&resolved));
}

/* ldd fails on a static program and on a script, which have no libraries. */
static bool
add_program(GPtrArray *files, const char *path, GError **error)
{
    const char *command[] = {"ldd", path, NULL};
    g_autofree char *output = NULL;

    add_file(files, path);
    if (!g_spawn_sync(NULL, (char **)command, NULL,
                      G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &output, NULL,
                      NULL, error))
        return false;

    /* A line is "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)" for the loader. */
    g_auto(GStrv) lines = g_strsplit(output, "\n", -1);
    for (char **line = lines; *line; line++) {
        char *start = strchr(*line, '/');
        char *end = start ? g_strrstr(start, " (0x") : NULL;
        char *arrow = start ? strstr(start, " => /") : NULL;

        if (end) {
            *end = '\0';
            add_file(files, arrow ? arrow + strlen(" => ") : start);
        }
    }
    return true;
}

/* Returns how many of the programs in `list` are installed, or -1. */
static int
add_installed(GPtrArray *files, const char *list, GError **error)
{
    g_autoptr(GString) text = g_string_new(list);
    struct utsname system;
    int count = 0;

    uname(&system);
    g_string_replace(text, "ARCH", system.machine, 0);

    g_auto(GStrv) names = g_strsplit(text->str, " ", -1);
    for (char **name = names; *name; name++) {
        g_autofree char *path = find_program(*name);

        if (path && !add_program(files, path, error))
            return -1;
        count += path != NULL;
    }
    return count;
}

static bool
add_named(GPtrArray *files, const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        if (!g_str_equal(name, groups[i].name))
            continue;

        int count = add_installed(files, groups[i].main, error);
        if (count == 0)
            yolo_fail(error, "%s is not installed in a usual place; give its programs' paths",
                      name);
        return count > 0 && add_installed(files, groups[i].helpers, error) >= 0;
    }

    g_autofree char *path = find_program(name);
    if (path)
        return add_program(files, path, error);
    return yolo_fail(
        error,
        "cannot find the program %s; give its path, or one of docker, containerd, podman and qemu",
        name);
}

static bool
pin(GPtrArray *files, GError **error)
{
    g_ptr_array_insert(files, 0, g_strdup("vmtouch"));
    g_ptr_array_insert(files, 1, g_strdup("-l"));
    g_ptr_array_add(files, NULL);
    execvp("vmtouch", (char **)files->pdata);
    return yolo_fail(error, "cannot run vmtouch: %s; install it", g_strerror(errno));
}

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    gboolean pinning = FALSE;
    const GOptionEntry options[] = {
        {"pin", 0, 0, G_OPTION_ARG_NONE, &pinning,
         "Lock them in RAM with vmtouch, until it is stopped", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) names = yolo_command_parse(command, options, argv, error);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);

    if (!names)
        return false;
    for (char **name = names; *name; name++) {
        if (!add_named(files, *name, error))
            return false;
    }
    if (pinning)
        return pin(files, error);
    for (guint i = 0; i < files->len; i++)
        puts(files->pdata[i]);
    return true;
}

const YoloCommand yolo_command_binaries = {
    .name = "binaries",
    .arguments = "docker|containerd|podman|qemu|PROGRAM...",
    .summary = "List an engine's programs and their libraries, or lock them in RAM",
    .example = "yoloctl binaries --pin docker",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run,
};
