/*
 * Preloaded into the daemon, to make a worker die at a chosen moment.
 *
 * Making a directory named "poison" aborts, every time. And while the file that $CRASH_TRIGGER
 * names exists, the next change to the source removes that file and kills the worker: after the
 * change has taken effect, and before its reply. With $CRASH_HALFWAY, only half of a write does.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

static long
changed(long result)
{
    const char *trigger = getenv("CRASH_TRIGGER");

    if (result >= 0 && trigger && syscall(SYS_unlinkat, AT_FDCWD, trigger, 0) == 0)
        raise(SIGKILL);
    return result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

int
mkdirat(int directory, const char *name, mode_t mode)
{
    if (strcmp(name, "poison") == 0)
        abort();
    return (int)changed(syscall(SYS_mkdirat, directory, name, mode));
}

int
openat(int directory, const char *name, int flags, ...)
{
    mode_t mode = 0;
    va_list rest;

    va_start(rest, flags);
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
        mode = va_arg(rest, mode_t);
    va_end(rest);

    long fd = syscall(SYS_openat, directory, name, flags, mode);
    return (int)(flags & O_CREAT ? changed(fd) : fd);
}

int
mknodat(int directory, const char *name, mode_t mode, dev_t device)
{
    return (int)changed(syscall(SYS_mknodat, directory, name, mode, device));
}

int
symlinkat(const char *target, int directory, const char *name)
{
    return (int)changed(syscall(SYS_symlinkat, target, directory, name));
}

int
linkat(int from, const char *name, int to, const char *new_name, int flags)
{
    return (int)changed(syscall(SYS_linkat, from, name, to, new_name, flags));
}

int
unlinkat(int directory, const char *name, int flags)
{
    return (int)changed(syscall(SYS_unlinkat, directory, name, flags));
}

int
renameat2(int from, const char *name, int to, const char *new_name, unsigned flags)
{
    return (int)changed(syscall(SYS_renameat2, from, name, to, new_name, flags));
}

int
setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    return (int)changed(syscall(SYS_setxattr, path, name, value, size, flags));
}

int
removexattr(const char *path, const char *name)
{
    return (int)changed(syscall(SYS_removexattr, path, name));
}

ssize_t
pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    const char *trigger = getenv("CRASH_TRIGGER");
    struct iovec half = {parts->iov_base, parts->iov_len / 2};

    if (getenv("CRASH_HALFWAY") && trigger && access(trigger, F_OK) == 0)
        parts = &half;
    return changed(syscall(SYS_pwritev2, fd, parts, count, offset, 0L, flags));
}

int
flock(int fd, int operation)
{
    return (int)changed(syscall(SYS_flock, fd, operation));
}

int
fcntl(int fd, int command, ...)
{
    va_list rest;

    va_start(rest, command);
    long result = syscall(SYS_fcntl, fd, command, va_arg(rest, long));
    va_end(rest);
    return (int)(command == F_OFD_SETLK ? changed(result) : result);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
