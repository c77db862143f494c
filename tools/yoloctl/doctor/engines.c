#include "checks.h"

#include "base/io.h"
#include "configs.h"

#include <unistd.h>

/* One of root's mounts whose source holds `path`. A mount with native layers is preferred. */
static const YoloLiveMount *
mount_holding(GArray *mounts, const char *path)
{
    g_autofree char *resolved = yolo_resolve_new(path);
    const YoloLiveMount *found = NULL;

    for (guint i = 0; i < mounts->len; i++) {
        const YoloLiveMount *mount = &g_array_index(mounts, YoloLiveMount, i);

        if (mount->owner == 0 && yolo_path_beneath(resolved, mount->entry->source) &&
            (!found || !mount->fuse_layers))
            found = mount;
    }
    return found;
}

/* A mount of the engine's directory, or of a part of it. */
static const YoloLiveMount *
mount_meant_for(GArray *mounts, const YoloEngine *engine)
{
    g_autofree char *home = yolo_resolve_new(engine->home);

    for (guint i = 0; i < mounts->len; i++) {
        const YoloLiveMount *mount = &g_array_index(mounts, YoloLiveMount, i);

        if (yolo_path_beneath(mount->entry->source, home))
            return mount;
    }
    return NULL;
}

static bool
has_layers(const YoloEngine *engine)
{
    g_autoptr(GDir) layers = g_dir_open(engine->layers, 0, NULL);

    return layers && g_dir_read_name(layers);
}

static bool
check_runtime(YoloFindings *findings, const YoloEngine *engine)
{
    g_autofree char *found = g_find_program_in_path(engine->runtime);
    g_autofree char *program = found ? yolo_resolve(found) : NULL;

    if (program)
        return true;
    yolo_report(findings, YOLO_FINDING_PROBLEM, "engine",
                "%s's runtime %s is missing, so containers that use it cannot start", engine->name,
                engine->runtime);
    yolo_report_fix(findings,
                    "make it a link to the installed yolo-runc, or correct the path in the "
                    "engine's configuration");
    return false;
}

static void
report_no_mount(YoloFindings *findings, const YoloEngine *engine, const YoloLiveMount *meant)
{
    if (meant)
        yolo_report(findings, YOLO_FINDING_PROBLEM, "engine",
                    "%s keeps its layers in %s, which the mount of %s does not hold", engine->name,
                    engine->layers, meant->entry->source);
    else
        yolo_report(findings, engine->runtime ? YOLO_FINDING_PROBLEM : YOLO_FINDING_NOTE, "engine",
                    "root has no live mount that holds %s's layers in %s", engine->name,
                    engine->layers);
    yolo_report_fix(
        findings,
        "write SOURCE=%s in /etc/yolofs/%s.conf, then run systemctl enable yolofs@%s and "
        "restart it",
        engine->source, engine->unit, engine->unit);
}

/* Returns whether containers can reach a mount with layers=fuse. */
static bool
check_fuse_layers(YoloFindings *findings, const YoloEngine *engine, const YoloLiveMount *mount)
{
    if (!engine->runtime && !mount->has_seen_starts) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "engine",
                    "%s has layers=fuse, but %s's configuration has no yolo-runc, and no container "
                    "has used the mount",
                    mount->entry->path, engine->name);
        yolo_report_fix(
            findings,
            "mount it without layers=fuse, or merge share/yolofs/configs/%s/%s, under /usr "
            "or your prefix, into its configuration, and restart it",
            engine->name, engine->example);
        return false;
    }
    if (g_strv_contains((const char *const *)mount->entry->options, "allow_other"))
        return true;
    yolo_report(findings, YOLO_FINDING_PROBLEM, "allow_other",
                "%s lacks it, so %s's containers start without yolofs", mount->entry->path,
                engine->name);
    yolo_report_fix(findings, "mount it again with -o allow_other");
    return false;
}

static void
check_engine(YoloFindings *findings, const YoloEngine *engine, GArray *mounts)
{
    const YoloLiveMount *mount = mount_holding(mounts, engine->layers);
    const YoloLiveMount *meant = mount_meant_for(mounts, engine);

    if (!engine->runtime && !meant && !has_layers(engine))
        return;

    bool runs = !engine->runtime || check_runtime(findings, engine);
    if (engine->other_driver) {
        yolo_report(findings, engine->runtime || meant ? YOLO_FINDING_PROBLEM : YOLO_FINDING_NOTE,
                    "engine", "%s keeps its layers with %s, and only overlayfs is served",
                    engine->name, engine->other_driver);
        yolo_report_fix(findings,
                        "change its storage driver to overlay, and pull its images again");
    } else if (!mount) {
        report_no_mount(findings, engine, meant);
    } else if ((!mount->fuse_layers || check_fuse_layers(findings, engine, mount)) && runs) {
        yolo_report(findings, YOLO_FINDING_OK, "engine", "the mount at %s %s %s's layers in %s",
                    mount->entry->path, mount->fuse_layers ? "shows" : "pins", engine->name,
                    engine->layers);
    }
}

void
yolo_check_engines(YoloFindings *findings, GArray *mounts)
{
    /* Other users can neither see into the engines' directories nor ask root's daemons. */
    if (geteuid() != 0)
        return;

    g_auto(YoloEngine) containerd = yolo_engine_read_containerd();
    g_auto(YoloEngine) docker = yolo_engine_read_docker(findings, &containerd);
    g_auto(YoloEngine) podman = yolo_engine_read_podman();

    check_engine(findings, &docker, mounts);
    if (containerd.runtime || !g_str_equal(containerd.layers, docker.layers))
        check_engine(findings, &containerd, mounts);
    check_engine(findings, &podman, mounts);
}
