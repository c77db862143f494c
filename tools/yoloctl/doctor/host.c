#include "checks.h"

#include "base/io.h"
#include "base/memory.h"
#include "base/size.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define TESTED_LINUX "6.1"
#define PASSTHROUGH_LINUX "6.9"
#define PASSTHROUGH_LIBFUSE "3.17"

/* Tries each call, since a backport can add one, and a container's seccomp filter can block one. */
static const char *
missing_system_call(void)
{
    g_auto(YoloFd) root = open("/", O_PATH | O_CLOEXEC);
    g_auto(YoloFd) beneath = yolo_open_beneath(root, "proc");

    if (beneath < 0)
        return "openat2";
    if (syscall(SYS_close_range, ~0U, ~0U, 0) < 0)
        return "close_range";

    g_auto(YoloFd) memory = memfd_create("yoloctl", MFD_CLOEXEC);
    return memory < 0 ? "memfd_create" : NULL;
}

static void
check_kernel(YoloFindings *findings, const char *release)
{
    const char *missing = missing_system_call();

    if (missing) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "kernel", "Linux %s refuses %s: %s", release,
                    missing, g_strerror(errno));
        yolo_report_fix(findings, "boot Linux " TESTED_LINUX " or later, or allow the call in the "
                                  "container's seccomp filter");
    } else if (strverscmp(release, TESTED_LINUX) < 0) {
        yolo_report(findings, YOLO_FINDING_NOTE, "kernel",
                    "Linux %s is older than any that yolofs is tested on", release);
        yolo_report_fix(findings, "boot Linux " TESTED_LINUX " or later");
    } else {
        yolo_report(findings, YOLO_FINDING_OK, "kernel", "Linux %s", release);
    }
}

static bool
may_mount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};

    return syscall(SYS_capget, &header, sets) == 0 && sets[0].effective & 1U << CAP_SYS_ADMIN;
}

static bool
has_setuid_fusermount(void)
{
    g_autofree char *path = g_find_program_in_path("fusermount3");
    struct stat status;

    return path && stat(path, &status) == 0 && status.st_uid == 0 && status.st_mode & S_ISUID;
}

static void
check_fuse(YoloFindings *findings)
{
    g_auto(YoloFd) device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    int cause = errno;

    if (device < 0) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fuse", "cannot open /dev/fuse: %s",
                    g_strerror(cause));
        yolo_report_fix(findings, cause == EACCES
                                      ? "run chmod 666 /dev/fuse as root, or mount as root"
                                      : "run modprobe fuse; give a container --device /dev/fuse");
    } else if (geteuid() == 0 && !may_mount()) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fuse",
                    "root lacks CAP_SYS_ADMIN here, and cannot mount");
        yolo_report_fix(findings,
                        "run yolofs on the host, or give the container --cap-add SYS_ADMIN");
    } else if (!may_mount() && !has_setuid_fusermount()) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "fuse",
                    "this user cannot mount without a set-user-id fusermount3");
        yolo_report_fix(findings, "install fuse3, or mount as root");
    } else {
        yolo_report(findings, YOLO_FINDING_OK, "fuse", "this user can mount FUSE filesystems");
    }
}

/* Since Linux 6.15, these sysctls give every new FUSE mount a request timeout. */
static void
check_timeout(YoloFindings *findings, const char *name)
{
    g_autofree char *path = g_build_filename("/proc/sys/fs/fuse", name, NULL);
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, NULL) || g_ascii_strtoull(text, NULL, 10) == 0)
        return;
    yolo_report(findings, YOLO_FINDING_PROBLEM, "fuse",
                "fs.fuse.%s is %s, so one request that waits as many seconds, for a stalled disk "
                "or for a lock, ends the whole mount",
                name, g_strstrip(text));
    yolo_report_fix(findings,
                    "set fs.fuse.%s = 0 with sysctl and in /etc/sysctl.d, and mount again", name);
}

/* Returns the stdout of `program --version`, or NULL with the first line of stderr in `failure`. */
static char *
run_version(const char *program, char **environment, char **failure)
{
    const char *command[] = {program, "--version", NULL};
    g_autoptr(GError) error = NULL;
    g_autofree char *output = NULL;
    g_autofree char *errors = NULL;
    int status;

    if (g_spawn_sync(NULL, (char **)command, environment, G_SPAWN_DEFAULT, NULL, NULL, &output,
                     &errors, &status, &error) &&
        g_spawn_check_wait_status(status, &error))
        return g_steal_pointer(&output);
    if (failure)
        *failure =
            errors && *errors ? g_strndup(errors, strcspn(errors, "\n")) : g_strdup(error->message);
    return NULL;
}

/* The loader lists a program's libraries as "NAME => PATH (ADDRESS)", instead of running it. */
static char *
find_libfuse(const char *program)
{
    g_auto(GStrv) tracing = g_environ_setenv(g_get_environ(), "LD_TRACE_LOADED_OBJECTS", "1", TRUE);
    g_autofree char *list = run_version(program, tracing, NULL);
    g_auto(GStrv) parts =
        g_regex_split_simple("libfuse3\\S* => (/.*) \\(0x", list ? list : "", G_REGEX_RAW, 0);

    return g_strv_length(parts) > 1 ? yolo_resolve(parts[1]) : NULL;
}

static void
check_libfuse(YoloFindings *findings)
{
    g_autofree char *directory = yolo_own_directory();
    g_autofree char *program = g_build_filename(directory, "yolofs", NULL);
    g_autofree char *failure = NULL;
    g_autofree char *version = run_version(program, NULL, &failure);

    if (!version) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "libfuse", "%s does not start: %s", program,
                    failure);
        yolo_report_fix(findings,
                        "install yolofs beside yoloctl, with libfuse " YOLO_LIBFUSE_VERSION
                        " or a later one of its series");
        return;
    }

    g_autofree char *library = find_libfuse(program);
    yolo_report(findings, YOLO_FINDING_OK, "libfuse",
                "%s was built for libfuse " YOLO_LIBFUSE_VERSION ", and starts with %s",
                g_strchomp(version), library ? library : "its own copy");
}

static void
check_passthrough(YoloFindings *findings, const char *release)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

    if (strverscmp(release, PASSTHROUGH_LINUX) < 0)
        g_strv_builder_add(builder, "Linux " PASSTHROUGH_LINUX);
    if (strverscmp(YOLO_LIBFUSE_VERSION, PASSTHROUGH_LIBFUSE) < 0)
        g_strv_builder_add(builder, "a build with libfuse " PASSTHROUGH_LIBFUSE);
    if (!may_mount())
        g_strv_builder_add(builder, "root");

    g_auto(GStrv) lacking = g_strv_builder_end(builder);
    g_autofree char *list = g_strjoinv(" and ", lacking);
    if (!*lacking) {
        yolo_report(findings, YOLO_FINDING_OK, "passthrough",
                    "available, if the kernel has CONFIG_FUSE_PASSTHROUGH");
        return;
    }
    yolo_report(findings, YOLO_FINDING_NOTE, "passthrough",
                "not available, so files with no boot image are read through the daemon too");
    yolo_report_fix(findings, "none is needed; passthrough requires %s", list);
}

/* Raises the limit and locks a trial mapping, as the daemon does. MLOCK_ONFAULT uses no memory. */
static void
check_locking(YoloFindings *findings)
{
    size_t size = yolo_physical_memory() / 10;
    g_autofree char *budget = yolo_size_format(size);
    void *trial = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct rlimit limit = {0};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    if (trial != MAP_FAILED && yolo_memory_lock_on_fault(trial, size)) {
        yolo_report(findings, YOLO_FINDING_OK, "locking", "the default ram_max of %s can be locked",
                    budget);
    } else {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "locking",
                    "the default ram_max of %s cannot be locked, so boot images may be swapped out",
                    budget);
        yolo_report_fix(findings, "mount as root with CAP_IPC_LOCK, or raise ulimit -l (memlock in "
                                  "/etc/security/limits.conf, LimitMEMLOCK= in a unit)");
    }
    if (trial != MAP_FAILED)
        munmap(trial, size);
}

static void
check_allow_other(YoloFindings *findings)
{
    g_autofree char *text = NULL;

    if (may_mount() || (g_file_get_contents("/etc/fuse.conf", &text, NULL, NULL) &&
                        g_regex_match_simple("^[ \t]*user_allow_other\\s*$", text,
                                             G_REGEX_MULTILINE | G_REGEX_RAW, 0))) {
        yolo_report(findings, YOLO_FINDING_OK, "allow_other", "this user may mount with it");
        return;
    }
    yolo_report(findings, YOLO_FINDING_NOTE, "allow_other",
                "this user may not mount with it, and libvirt's guests need it");
    yolo_report_fix(findings, "add the line user_allow_other to /etc/fuse.conf, or mount as root");
}

void
yolo_check_host(YoloFindings *findings)
{
    struct utsname system;

    uname(&system);
    check_kernel(findings, system.release);
    check_fuse(findings);
    check_timeout(findings, "default_request_timeout");
    check_timeout(findings, "max_request_timeout");
    check_libfuse(findings);
    check_passthrough(findings, system.release);
    check_locking(findings);
    check_allow_other(findings);
}
