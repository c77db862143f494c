/* yolo-runc: puts a new container's layers on yolofs, then becomes the runtime. */
#include "log.h"
#include "rootfs.h"
#include "runtime.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

static const char help[] =
    "Usage: yolo-runc [OPTION...] RUNTIME_ARGUMENT...\n\n"
    "An OCI runtime that reads a container's layers through a yolofs mount with layers=fuse, and\n"
    "leaves the rest to runc. Without such a mount, the container starts as it would under "
    "runc.\n\n"
    "  --yolo-runtime=PROGRAM   Wrap this runtime; a link named yolo-NAME wraps NAME\n"
    "  --yolo-timeout=SECONDS   Wait this long for an answer from yolofs (default 2)\n"
    "  --yolo-xino=on|off       With off, keep inode numbers small and let devices differ\n\n"
    "Example:\n"
    "  dockerd --add-runtime yolo=/usr/bin/yolo-runc\n"
    "  docker run --runtime yolo redis\n";

static int
fail(const YoloArguments *arguments, const char *reason)
{
    yolo_log(arguments, LOG_ERR, "%s", reason);
    fprintf(stderr, "yolo-runc: %s\n", reason);
    return 1;
}

int
main(int argc, char **argv)
{
    YoloArguments arguments;
    char reason[4096];

    if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        fputs(help, stdout);
        return 0;
    }

    const char *unusable = yolo_arguments_parse(argv, &arguments);
    if (unusable) {
        fprintf(stderr, "yolo-runc: %s is unknown or lacks its value; see yolo-runc --help\n",
                unusable);
        return 2;
    }

    YoloRemountOutcome rootfs = arguments.bundle
                                    ? yolo_serve_rootfs(&arguments, reason, sizeof reason)
                                    : YOLO_REMOUNT_SERVED;
    if (rootfs == YOLO_REMOUNT_UNMOUNTED)
        return fail(&arguments, reason);
    if (rootfs != YOLO_REMOUNT_SERVED)
        yolo_log(&arguments, LOG_WARNING, "starting without yolofs: %s", reason);

    yolo_exec_runtime(arguments.runtime, argv);
    snprintf(reason, sizeof reason,
             "cannot run %s: %s; install it, or name another runtime with --yolo-runtime",
             arguments.runtime, strerror(errno));
    return fail(&arguments, reason);
}
