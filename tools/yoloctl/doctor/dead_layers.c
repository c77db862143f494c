#include "checks.h"

#include "base/io.h"
#include "base/proc.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* How yolo-runc and yolo-remount name the layers that they have put on yolofs. */
#define SERVED_OPTION "lowerdir=fd/"

enum {
    PROBE_US = G_USEC_PER_SEC,
    SHORT_ID = 12,
};

typedef struct {
    const YoloMountEntry *overlay;
    pid_t child;
} Probe;

static bool
is_on_yolofs(const YoloMountEntry *entry)
{
    for (char **option = entry->options; g_str_equal(entry->type, "overlay") && *option; option++) {
        if (g_str_has_prefix(*option, SERVED_OPTION))
            return true;
    }
    return false;
}

/*
 * Looks up a random name, which overlayfs must search for in every layer. A child process does the
 * lookup, since a live mount may hang, and exits with the errno.
 */
static pid_t
start_probe(const char *overlay)
{
    g_autofree char *name = g_uuid_string_random();
    g_autofree char *path = g_build_filename(overlay, name, NULL);
    pid_t child = fork();

    if (child == 0) {
        close_range(0, ~0U, 0);
        _exit(access(path, F_OK) < 0 ? errno : 0);
    }
    return child;
}

static bool
found_it_dead(pid_t child, int64_t deadline)
{
    g_auto(YoloFd) process = pidfd_open(child, 0);
    int left = (int)MAX(deadline - g_get_monotonic_time(), 0) / 1000;
    int status = 0;

    poll(&(struct pollfd){process, POLLIN, 0}, 1, left);
    if (waitpid(child, &status, WNOHANG) == child)
        return WIFEXITED(status) && WEXITSTATUS(status) == ENOTCONN;
    kill(child, SIGKILL);
    return false;
}

static bool
has_root_on(pid_t pid, uint64_t device)
{
    g_autofree char *text = yolo_proc_read(pid, "mountinfo", NULL);
    g_autoptr(GPtrArray) table = yolo_mount_table_parse(text);

    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *entry = table->pdata[i];

        if (entry->device == device && g_str_equal(entry->path, "/"))
            return true;
    }
    return false;
}

/* Names a container by its first process, and by the id that engines put in its cgroup's name. */
static char *
describe_container(uint64_t device)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    for (const char *entry; processes && (entry = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(entry, NULL, 10);
        g_autofree char *name =
            pid && has_root_on(pid, device) ? yolo_proc_read(pid, "comm", NULL) : NULL;
        g_autofree char *cgroup = name ? yolo_proc_read(pid, "cgroup", NULL) : NULL;

        if (!cgroup)
            continue;

        g_auto(GStrv) parts = g_regex_split_simple("([0-9a-f]{64})", cgroup, G_REGEX_RAW, 0);
        g_strchomp(name);
        if (g_strv_length(parts) > 1)
            return g_strdup_printf("the container %.*s (%s, process %d)", SHORT_ID, parts[1], name,
                                   pid);
        return g_strdup_printf("the container of %s (process %d)", name, pid);
    }
    return g_strdup("an overlay");
}

void
yolo_check_dead_layers(YoloFindings *findings, GPtrArray *table)
{
    g_autoptr(GArray) probes = g_array_new(FALSE, FALSE, sizeof(Probe));
    g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);

    for (guint i = 0; i < table->len; i++) {
        YoloMountEntry *entry = table->pdata[i];

        if (is_on_yolofs(entry) && g_hash_table_add(seen, &entry->device))
            g_array_append_vals(probes, &(Probe){entry, start_probe(entry->path)}, 1);
    }

    int64_t deadline = g_get_monotonic_time() + PROBE_US;
    for (guint i = 0; i < probes->len; i++) {
        const Probe *probe = &g_array_index(probes, Probe, i);

        if (probe->child < 0 || !found_it_dead(probe->child, deadline))
            continue;

        g_autofree char *container = describe_container(probe->overlay->device);
        yolo_report(findings, YOLO_FINDING_PROBLEM, "containers",
                    "%s at %s has its layers on a yolofs mount that has died, and cannot read them",
                    container, probe->overlay->path);
        yolo_report_fix(findings, "stop that container and start it again; unmount an overlay that "
                                  "yolo-remount served, and mount it again");
    }
}
