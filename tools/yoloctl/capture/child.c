#include "child.h"

#include "base/error.h"
#include "base/io.h"

#include <errno.h>
#include <glib-unix.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    MAX_LINE = 1 << 16,
    PROMPT_US = 250000, /* after this long, a line with no newline is taken as a prompt */
    KILL_SECONDS = 10,
    STOP_POLL_MS = 10,
};

typedef struct {
    int fd;
    FILE *onward;
    GString *line;
    int64_t written_at;
} Stream;

struct YoloChild {
    char *name;
    GPid pid;
    bool exited;
    int status;
    GRegex *pattern;
    bool matched;
    Stream streams[2];
    bool has_terminal;
    struct termios terminal;
};

static void
set_up(void *data G_GNUC_UNUSED)
{
    sigset_t none;

    /* A new session: in a background process group, tcsetattr() would raise SIGTTOU. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

YoloChild *
yolo_child_start(char **argv, GRegex *pattern, GError **error)
{
    g_autoptr(YoloChild) child = g_new0(YoloChild, 1);
    Stream *streams = child->streams;

    child->name = g_strdup(argv[0]);
    child->pattern = pattern;
    child->has_terminal = tcgetattr(STDIN_FILENO, &child->terminal) == 0;
    streams[0] = (Stream){-1, stdout, g_string_new(NULL), 0};
    streams[1] = (Stream){-1, stderr, g_string_new(NULL), 0};

    /* Reap the command's orphans here, or their zombies would keep the session from emptying. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!g_spawn_async_with_pipes(NULL, argv, NULL,
                                  G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD |
                                      G_SPAWN_CHILD_INHERITS_STDIN |
                                      G_SPAWN_LEAVE_DESCRIPTORS_OPEN | G_SPAWN_CLOEXEC_PIPES,
                                  set_up, NULL, &child->pid, NULL, pattern ? &streams[0].fd : NULL,
                                  pattern ? &streams[1].fd : NULL, error))
        return NULL;
    for (int i = 0; pattern && i < 2; i++)
        g_unix_set_fd_nonblocking(streams[i].fd, TRUE, NULL);
    return g_steal_pointer(&child);
}

static void
search(YoloChild *child, const GString *line)
{
    size_t length = line->len;

    /* A serial console ends its lines with CR LF. */
    while (length > 0 && line->str[length - 1] == '\r')
        length--;

    g_autofree char *text = g_utf8_make_valid(line->str, (gssize)length);
    child->matched |= g_regex_match(child->pattern, text, 0, NULL);
}

static void
take_output(YoloChild *child, Stream *stream, const char *data, size_t size)
{
    fwrite(data, 1, size, stream->onward);
    fflush(stream->onward);
    clearerr(stream->onward);
    stream->written_at = g_get_monotonic_time();
    for (size_t i = 0; i < size && !child->matched; i++) {
        if (data[i] != '\n' && data[i] != '\0')
            g_string_append_c(stream->line, data[i]);
        if (data[i] == '\n' || stream->line->len == MAX_LINE) {
            search(child, stream->line);
            g_string_truncate(stream->line, 0);
        }
    }
}

/* Reads no more than the pipe held when it was called, however fast the command writes. */
static void
read_stream(YoloChild *child, Stream *stream)
{
    char data[MAX_LINE];
    ssize_t count = stream->fd < 0 ? -1 : read(stream->fd, data, sizeof data);

    if (count > 0)
        take_output(child, stream, data, (size_t)count);
    else if (count == 0)
        yolo_close(&stream->fd);
    if (stream->line->len > 0 &&
        (child->exited || g_get_monotonic_time() - stream->written_at >= PROMPT_US))
        search(child, stream->line);
}

void
yolo_child_pump(YoloChild *child, int wake_fd, int milliseconds)
{
    struct pollfd fds[] = {
        {wake_fd, POLLIN, 0},
        {child ? child->streams[0].fd : -1, POLLIN, 0},
        {child ? child->streams[1].fd : -1, POLLIN, 0},
    };
    int status;

    poll(fds, G_N_ELEMENTS(fds), milliseconds);
    if (!child)
        return;

    /* Reap before reading, so that the command's last output is seen together with its exit. */
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == child->pid) {
            child->exited = true;
            child->status = status;
        }
    }
    read_stream(child, &child->streams[0]);
    read_stream(child, &child->streams[1]);
}

bool
yolo_child_has_matched(const YoloChild *child)
{
    return child->matched;
}

bool
yolo_child_has_exited(const YoloChild *child)
{
    return child->exited;
}

bool
yolo_child_has_failed(const YoloChild *child)
{
    return child->exited && WIFEXITED(child->status) && WEXITSTATUS(child->status) != 0;
}

bool
yolo_child_check(const YoloChild *child, GError **error)
{
    if (!child->exited || child->status == 0)
        return true;
    if (WIFSIGNALED(child->status))
        return yolo_fail(error, "%s was killed by signal %d (%s)", child->name,
                         WTERMSIG(child->status), g_strsignal(WTERMSIG(child->status)));
    return yolo_fail(error, "%s failed with exit code %d", child->name, WEXITSTATUS(child->status));
}

/* Lists the whole session, because timeout(1) and job control start new process groups. */
static GArray *
list_processes(const YoloChild *child)
{
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    for (const char *name; processes && (name = g_dir_read_name(processes));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);

        if (pid > 0 && getsid(pid) == child->pid)
            g_array_append_val(pids, pid);
    }
    return pids;
}

bool
yolo_child_runs(const YoloChild *child, const char *prefix)
{
    g_autoptr(GArray) pids = list_processes(child);

    for (guint i = 0; i < pids->len; i++) {
        g_autofree char *path = g_strdup_printf("/proc/%d/comm", g_array_index(pids, pid_t, i));
        g_autofree char *name = NULL;

        if (g_file_get_contents(path, &name, NULL, NULL) && g_str_has_prefix(name, prefix))
            return true;
    }
    return false;
}

/* Returns whether the session has any process. */
static bool
signal_all(const YoloChild *child, int number)
{
    g_autoptr(GArray) pids = list_processes(child);

    /* Signal the main group as a whole, which also reaches a process that is just being forked. */
    kill(-child->pid, number);
    for (guint i = 0; i < pids->len; i++) {
        if (getpgid(g_array_index(pids, pid_t, i)) != child->pid)
            kill(g_array_index(pids, pid_t, i), number);
    }
    return pids->len > 0;
}

/* Sends `number`, then `again` at each poll. Returns whether the session emptied in time. */
static bool
signal_and_wait(YoloChild *child, int number, int again, int seconds)
{
    int64_t deadline = g_get_monotonic_time() + (int64_t)seconds * G_USEC_PER_SEC;

    for (bool left = signal_all(child, number); left; left = signal_all(child, again)) {
        if (g_get_monotonic_time() > deadline)
            return false;
        yolo_child_pump(child, -1, STOP_POLL_MS);
    }
    return true;
}

void
yolo_child_stop(YoloChild *child, int seconds)
{
    if (!signal_and_wait(child, SIGTERM, 0, seconds)) {
        signal_and_wait(child, SIGKILL, SIGKILL, KILL_SECONDS);
        fputs("yoloctl: the command ignored SIGTERM and was killed; a container or a guest that it "
              "started may still be running\n",
              stderr);
    }

    /* QEMU makes the terminal raw, and cannot restore it when it is killed. */
    if (child->has_terminal && tcgetpgrp(STDIN_FILENO) == getpgrp())
        tcsetattr(STDIN_FILENO, TCSANOW, &child->terminal);
}

void
yolo_child_free(YoloChild *child)
{
    for (int i = 0; i < 2; i++) {
        yolo_close(&child->streams[i].fd);
        g_string_free(child->streams[i].line, TRUE);
    }
    g_free(child->name);
    g_free(child);
}
