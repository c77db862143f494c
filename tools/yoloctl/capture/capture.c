#include "command.h"

#include "base/error.h"
#include "base/io.h"
#include "base/size.h"
#include "control/client.h"
#include "end_condition.h"
#include "guest.h"
#include "progress.h"
#include "signals.h"
#include "store/store.h"
#include "stored_image.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    TICK_MS = 50,
    GRACE_SECONDS = 10,
    DOMAIN_GRACE_SECONDS = 300, /* yolo-domain needs the time to restore the disks' owners */
    PROGRESS_US = 200000
};

typedef struct {
    int daemon;
    YoloSignals *signals;
    const char *image_path;
    bool append;
    YoloEndCondition *end;
    YoloChild *child;
    int grace_seconds;
    int64_t started_at;
    int64_t reported_at;
} Capture;

/* A path is absolute, or relative to the mountpoint or else to the working directory. */
static bool
make_relative(char **path, const char *mountpoint, GError **error)
{
    g_autofree char *root = yolo_resolve(mountpoint);
    g_autofree char *joined = g_build_filename(mountpoint, *path, NULL);
    g_autofree char *found = g_path_is_absolute(*path) ? NULL : yolo_resolve(joined);

    if (!found)
        found = yolo_resolve(*path);
    if (!found)
        return yolo_fail_usage(error, "--path %s: %s; name a file or directory under %s", *path,
                               g_strerror(errno), mountpoint);

    const char *relative = root ? yolo_path_beneath(found, root) : NULL;
    if (!relative)
        return yolo_fail_usage(error, "--path %s is not under the mountpoint %s", *path,
                               mountpoint);
    g_free(*path);
    *path = g_strdup(relative);
    return true;
}

static GVariant *
ask(const Capture *capture, YoloVerb verb, GError **error)
{
    return yolo_client_ask(capture->daemon, &(YoloRequest){.verb = verb}, error);
}

static double
elapsed(const Capture *capture)
{
    return (double)(g_get_monotonic_time() - capture->started_at) / G_USEC_PER_SEC;
}

/* As "65.3 MiB of 1 file". */
static char *
describe(GVariant *reply)
{
    guint32 files = 0;
    guint64 bytes = 0;

    g_variant_lookup(reply, "files", "u", &files);
    g_variant_lookup(reply, "bytes", "t", &bytes);

    g_autofree char *size = yolo_size_format(bytes);
    return g_strdup_printf("%s of %u file%s", size, files, files == 1 ? "" : "s");
}

/* This request also detects that the worker has died, or that the trace has grown too large. */
static bool
report_progress(Capture *capture, GError **error)
{
    if (g_get_monotonic_time() - capture->reported_at < PROGRESS_US)
        return true;
    capture->reported_at = g_get_monotonic_time();

    g_autoptr(GVariant) reply = ask(capture, YOLO_VERB_CAPTURE_PROGRESS, error);
    if (!reply)
        return false;

    g_autofree char *amount = describe(reply);
    g_autofree char *line = g_strdup_printf("capturing: %s, %.0f s", amount, elapsed(capture));
    yolo_progress_show(line);
    return true;
}

static void
report_interrupt(const Capture *capture)
{
    yolo_progress_show("");
    if (isatty(STDERR_FILENO))
        fputc('\n', stderr); /* after the ^C that the terminal has echoed */
    if (capture->child)
        yolo_print_message("stopping the command, then saving; Ctrl-C again abandons the capture");
}

static bool
record(Capture *capture, GError **error)
{
    for (bool reached = false; !reached;) {
        yolo_child_pump(capture->child, capture->signals->fd, TICK_MS);
        if (!yolo_signals_check(capture->signals, error))
            return false;

        /* Before the command's exit is judged, since the same signal may have ended it. */
        if (capture->signals->interrupted) {
            report_interrupt(capture);
            break;
        }
        if (!report_progress(capture, error) ||
            !yolo_end_condition_check(capture->end, capture->child, elapsed(capture), &reached,
                                      error))
            return false;
    }

    /*
     * Recording stops before the command does, because a shutdown's reads are not part of a boot.
     */
    g_autoptr(GVariant) stopped = ask(capture, YOLO_VERB_CAPTURE_STOP, error);
    return stopped != NULL;
}

static bool
image_exists(const Capture *capture)
{
    struct stat status;

    return lstat(capture->image_path, &status) == 0;
}

static bool
save(const Capture *capture, double seconds, bool exact, GError **error)
{
    const char *earlier = !image_exists(capture) ? ""
                          : capture->append      ? "; added to the earlier boot image"
                                                 : "; replaced the earlier boot image";

    yolo_progress_show("saving the boot image");

    g_autoptr(GVariant) saved = ask(capture, YOLO_VERB_CAPTURE_SAVE, error);
    yolo_progress_show("");
    if (!saved)
        return false;

    const char *path = "";
    guint64 file_bytes = 0;
    gboolean inferred = FALSE;
    g_variant_lookup(saved, "inferred", "b", &inferred);
    g_variant_lookup(saved, "path", "^&ay", &path);
    g_variant_lookup(saved, "file_bytes", "t", &file_bytes);

    g_autofree char *amount = describe(saved);
    g_autofree char *size = yolo_size_format(file_bytes);
    yolo_print_message("saved %s after %.1f s: %s%s, %s on disk%s", path, seconds, amount,
                       inferred ? " (inferred from the page cache)"
                       : exact  ? ""
                                : " (readahead included)",
                       size, earlier);
    return true;
}

static bool
run_capture(Capture *capture, const YoloRequest *request, char **command, GError **error)
{
    g_autoptr(GVariant) started = yolo_client_ask(capture->daemon, request, error);
    gboolean exact = FALSE;

    if (!started)
        return false;
    g_variant_lookup(started, "exact", "b", &exact);
    capture->started_at = g_get_monotonic_time();

    /* A Ctrl-C during the preparations: nothing has been recorded, so the command is not run. */
    if (!yolo_signals_check(capture->signals, error))
        return false;
    if (capture->signals->interrupted)
        return yolo_fail(error, "the capture was interrupted before it began");

    /* Someone at a terminal can still change their mind. */
    if (!capture->append && isatty(STDERR_FILENO) && image_exists(capture))
        yolo_print_message("this capture will replace %s", capture->image_path);

    g_autoptr(YoloChild) child =
        *command ? yolo_child_start(command, capture->end->pattern, error) : NULL;
    if (*command && !child)
        return false;
    capture->child = child;

    bool recorded = record(capture, error);
    double seconds = elapsed(capture);
    yolo_progress_show("");

    bool ended_by_exit =
        recorded && !capture->signals->interrupted && yolo_end_condition_is_exit(capture->end);
    if (child && !ended_by_exit)
        yolo_child_stop(child, capture->grace_seconds);
    capture->child = NULL;

    /* --for may have run out while the guest was still failing to start. */
    if (recorded && capture->end->runs_guest && yolo_child_has_failed(child))
        return yolo_child_check(child, error);
    return recorded && yolo_signals_check(capture->signals, error) &&
           save(capture, seconds, exact, error);
}

/* Cuts `argv` at its first "--", and returns what followed. */
static char **
split_command(char **argv)
{
    while (*argv && !g_str_equal(*argv, "--"))
        argv++;
    if (*argv)
        *argv++ = NULL;
    return argv;
}

/* A guest does not exit after its boot, so it needs an end condition. It gets no input. */
static bool
prepare_guest(YoloGuest *guest, YoloEndCondition *end, const char *mountpoint, char **extra,
              GError **error)
{
    if (yolo_end_condition_is_exit(end))
        return yolo_fail_usage(error, "say when the guest has booted, as with --until-output "
                                      "login: or --for 60");
    end->runs_guest = true;
    if (!yolo_guest_prepare(guest, mountpoint, extra, error))
        return false;
    return freopen("/dev/null", "r", stdin) || yolo_fail_errno(error, "cannot open /dev/null");
}

static bool
run(const YoloCommand *self, char **argv, GError **error)
{
    g_auto(YoloEndCondition) end = {0};
    g_auto(YoloGuest) guest = {0};
    g_auto(GStrv) paths = NULL;
    gboolean append = FALSE;
    const GOptionEntry options[] = {
        {"append", 0, 0, G_OPTION_ARG_NONE, &append, "Add to the image instead of replacing it",
         NULL},
        {"path", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &paths,
         "Record only this file or directory; may be repeated", "PATH"},
        {"until-output", 0, 0, G_OPTION_ARG_FILENAME, &end.output,
         "End on a line of output that matches, and stop the command", "REGEX"},
        {"until-port", 0, 0, G_OPTION_ARG_FILENAME, &end.port,
         "End when this TCP port answers, and stop the command", "HOST:PORT"},
        {"for", 0, 0, G_OPTION_ARG_FILENAME, &end.duration,
         "End after this time, and stop the command", "SECONDS"},
        {"timeout", 0, 0, G_OPTION_ARG_FILENAME, &end.timeout,
         "How long --until-output or --until-port may wait (default 600)", "SECONDS"},
        {"domain", 0, 0, G_OPTION_ARG_FILENAME, &guest.domain,
         "Boot a throwaway copy of this libvirt domain", "NAME|XML"},
        {"connect", 0, 0, G_OPTION_ARG_FILENAME, &guest.connect, "The hypervisor, as for virsh",
         "URI"},
        {"disk", 0, 0, G_OPTION_ARG_FILENAME, &guest.disk,
         "Boot this disk under QEMU without changing it; QEMU's options may follow --", "FILE"},
        {"format", 0, 0, G_OPTION_ARG_FILENAME, &guest.format,
         "The disk's format, in place of probing it", "FORMAT"},
        {"allow", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &guest.allow,
         "Let a disk's header name this file or directory outside the source; may be repeated",
         "PATH"},
        {"qemu", 0, 0, G_OPTION_ARG_FILENAME, &guest.qemu,
         "The QEMU to run (default qemu-system-x86_64)", "PROGRAM"},
        {"kvm", 0, 0, G_OPTION_ARG_NONE, &guest.kvm,
         "Run the disk under KVM instead of emulating it", NULL},
        {"network", 0, 0, G_OPTION_ARG_NONE, &guest.network, "Give the domain or disk a network",
         NULL},
        G_OPTION_ENTRY_NULL,
    };
    char **command = split_command(argv);
    g_auto(GStrv) arguments = yolo_command_parse(self, options, argv, error);

    /* Block the signals before GIO starts a thread, or they would be delivered to that thread. */
    g_auto(YoloSignals) signals = {.fd = -1};
    if (!arguments || !yolo_signals_catch(&signals, error) ||
        !yolo_parse_image_name(arguments[1], error) || !yolo_guest_check(&guest, command, error) ||
        !yolo_end_condition_prepare(&end, *command || yolo_guest_is_wanted(&guest), error))
        return false;
    if (yolo_guest_is_wanted(&guest) && !prepare_guest(&guest, &end, arguments[0], command, error))
        return false;

    g_autofree char *store = yolo_store_of_mount(arguments[0], error);
    g_auto(YoloFd) daemon = store ? yolo_client_connect(arguments[0], error) : -1;
    if (daemon < 0)
        return false;
    for (char **path = paths; path && *path; path++) {
        if (!make_relative(path, arguments[0], error))
            return false;
    }

    g_autofree char *image_path = yolo_store_path(store, arguments[1]);
    YoloRequest request = {
        .verb = YOLO_VERB_CAPTURE_START,
        .names = arguments + 1,
        .paths = paths ? paths : guest.paths,
        .on = append,
    };
    Capture capture = {
        .daemon = daemon,
        .signals = &signals,
        .image_path = image_path,
        .append = append,
        .end = &end,
        .grace_seconds = guest.domain ? DOMAIN_GRACE_SECONDS : GRACE_SECONDS,
    };
    if (run_capture(&capture, &request, guest.command ? guest.command : command, error))
        return true;
    g_prefix_error(error, "nothing was saved: ");
    return false;
}

const YoloCommand yolo_command_capture = {
    .name = "capture",
    .arguments = "MOUNTPOINT NAME [--domain NAME|XML | --disk FILE | -- COMMAND...]",
    .summary = "Record what is read through the mount into a boot image, and serve it",
    .example =
        "yoloctl capture /srv/base web --domain web --until-output login:\n"
        "  yoloctl capture /srv/base debian --disk /srv/base/debian.qcow2 --kvm --for 60\n"
        "  yoloctl capture /srv/base debian --until-output login: -- \\\n"
        "      qemu-system-x86_64 -m 1G -nographic -nic none -drive file=vm.qcow2,cache=none",
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
};
