#include "signals.h"

#include "base/error.h"
#include "base/io.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

/*
 * One interrupt can arrive twice: timeout(1), for one, signals both its child and its process
 * group. SIGINTs that are this close count as one.
 */
enum {
    DUPLICATE_US = 50000
};

bool
yolo_signals_catch(YoloSignals *signals, GError **error)
{
    sigset_t caught;

    sigemptyset(&caught);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGHUP);
    sigaddset(&caught, SIGQUIT);
    sigaddset(&caught, SIGCHLD);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);

    signals->fd = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
    return signals->fd >= 0 || yolo_fail_errno(error, "cannot catch signals");
}

bool
yolo_signals_check(YoloSignals *signals, GError **error)
{
    bool was_interrupted = signals->interrupted;

    for (struct signalfd_siginfo info; read(signals->fd, &info, sizeof info) > 0;) {
        if (info.ssi_signo == SIGCHLD)
            continue;
        if (info.ssi_signo != SIGINT || was_interrupted)
            return yolo_fail(error, "the capture was interrupted");
        if (!signals->interrupted)
            g_usleep(DUPLICATE_US);
        signals->interrupted = true;
    }
    return true;
}

void
yolo_signals_clear(YoloSignals *signals)
{
    yolo_close(&signals->fd);
}
