#include "rootfs.h"

#include "base/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Nothing of this may reach the container's output. */
static G_NORETURN void
run_child(const YoloArguments *arguments, int output)
{
    YoloRemount request = {NULL, arguments->bundle, arguments->timeout, arguments->xino, false};
    char *reason;

    dup2(output, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);

    YoloRemountOutcome outcome = yolo_remount(&request, &reason);
    if (reason)
        fprintf(stderr, "%s\n", reason);
    _exit((int)outcome);
}

static void
read_last_line(int fd, char *line, size_t size)
{
    FILE *file = fdopen(fd, "r");

    *line = '\0';
    if (!file)
        return;
    while (fgets(line, (int)size, file))
        line[strcspn(line, "\n")] = '\0';
    fclose(file);
}

static YoloRemountOutcome
remount_in_child(const YoloArguments *arguments, char *reason, size_t size)
{
    int ends[2] = {-1, -1};
    int status = W_EXITCODE(YOLO_REMOUNT_BYPASSED, 0);

    /* An ignored SIGCHLD is inherited, and would lose the exit status. */
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    int cause = errno;

    if (pid == 0)
        run_child(arguments, ends[1]);
    close(ends[1]);
    read_last_line(ends[0], reason, size);
    if (pid < 0)
        snprintf(reason, size, "cannot start a process: %s", strerror(cause));
    else if (waitpid(pid, &status, 0) == pid && WIFSIGNALED(status))
        snprintf(reason, size, "the remounting was ended by signal %d", WTERMSIG(status));
    signal(SIGCHLD, inherited);
    return WIFEXITED(status) ? (YoloRemountOutcome)WEXITSTATUS(status) : YOLO_REMOUNT_BYPASSED;
}

static bool
is_mounted(const char *path)
{
    uint64_t device;
    bool is_root;

    return path && yolo_device_at(path, &device, &is_root) && is_root;
}

YoloRemountOutcome
yolo_serve_rootfs(const YoloArguments *arguments, char *reason, size_t size)
{
    g_autofree char *root = yolo_bundle_root(arguments->bundle, NULL);
    bool was_mounted = is_mounted(root);
    YoloRemountOutcome outcome = remount_in_child(arguments, reason, size);

    /* The child may have died between unmounting one overlay and mounting the other. */
    if (outcome == YOLO_REMOUNT_UNMOUNTED || !was_mounted || is_mounted(root))
        return outcome;

    g_autofree char *cause = g_strdup(reason);
    snprintf(reason, size, "%s is left unmounted after this: %s", root, cause);
    return YOLO_REMOUNT_UNMOUNTED;
}
