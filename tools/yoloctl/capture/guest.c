#include "guest.h"

#include "base/error.h"
#include "base/io.h"
#include "command.h"
#include "control/client.h"
#include "qemu_img.h"

#define DEFAULT_QEMU "qemu-system-x86_64"
#define DOMAIN_HELPER "yolo-domain"

bool
yolo_guest_is_wanted(const YoloGuest *guest)
{
    return guest->disk || guest->domain;
}

bool
yolo_guest_check(const YoloGuest *guest, char **extra, GError **error)
{
    if (guest->disk && guest->domain)
        return yolo_fail_usage(error, "give only one of --disk and --domain");
    if (!guest->disk && (guest->format || guest->qemu || guest->kvm))
        return yolo_fail_usage(error, "--format, --qemu and --kvm go with --disk");
    if (!guest->domain && guest->connect)
        return yolo_fail_usage(error, "--connect goes with --domain");
    if ((guest->network || guest->allow) && !yolo_guest_is_wanted(guest))
        return yolo_fail_usage(error, "--network and --allow go with --disk or --domain");
    if (guest->domain && *extra)
        return yolo_fail_usage(error, "--domain takes no command; remove what follows --");
    if (*extra && guest->disk && **extra != '-')
        return yolo_fail_usage(error, "with --disk, what follows -- are options for QEMU, not "
                                      "a command");
    return true;
}

/*
 * Each backing file is given to QEMU explicitly, because the path in a header may bypass the mount.
 * With snapshot=on, QEMU opens the top image read-only too, and writes to a temporary overlay.
 */
static void
add_disk(GStrvBuilder *command, const GPtrArray *chain)
{
    for (guint level = chain->len; level-- > 0;) {
        g_autoptr(GString) text = yolo_qemu_options(chain->pdata[level]);

        if (level + 1 < chain->len)
            g_string_append_printf(text, ",backing=link%u", level + 1);
        if (level > 0)
            g_string_append_printf(text, ",node-name=link%u,read-only=on", level);
        else
            g_string_append(text, ",if=virtio,snapshot=on");
        g_strv_builder_add_many(command, level > 0 ? "-blockdev" : "-drive", text->str, NULL);
    }
}

static bool
prepare_disk(YoloGuest *guest, const char *source, const char *mountpoint, char **extra,
             GError **error)
{
    const char *qemu = guest->qemu ? guest->qemu : DEFAULT_QEMU;
    g_autofree char *found = g_find_program_in_path(qemu);
    g_autoptr(GPtrArray) chain = yolo_chain_new();

    if (!found)
        return yolo_fail(error, "cannot find %s; install QEMU, or name it with --qemu", qemu);

    g_auto(GStrv) allowed = yolo_chain_allowed(source, mountpoint, guest->allow, error);
    YoloLinkSpec top = {.path = guest->disk, .format = guest->format};
    if (!allowed || !yolo_chain_add(chain, &top, allowed, error) ||
        !yolo_chain_complete(chain, allowed, error))
        return false;

    GPtrArray *served = g_ptr_array_new();
    yolo_chain_route(chain, source, mountpoint, served);
    g_ptr_array_add(served, NULL);
    guest->paths = (GStrv)g_ptr_array_free(served, FALSE);

    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add_many(command, qemu, "-accel", guest->kvm ? "kvm" : "tcg", "-cpu", "max",
                            "-m", "2G", "-nodefaults", "-vga", "std", "-display", "none", "-serial",
                            "stdio", "-nic", guest->network ? "user,model=virtio-net-pci" : "none",
                            NULL);
    add_disk(command, chain);
    g_strv_builder_addv(command, (const char **)extra);
    guest->command = g_strv_builder_end(command);
    return true;
}

/* yolo-domain is a separate program, so that yoloctl starts fast and runs without libvirt. */
static char *
find_helper(GError **error)
{
    g_autofree char *directory = yolo_own_directory();
    g_autofree char *beside = g_build_filename(directory, DOMAIN_HELPER, NULL);
    char *helper = g_find_program_in_path(beside);

    if (!helper)
        yolo_fail(error, "--domain needs %s; build yolofs with libvirt's headers, or use --disk",
                  beside);
    return helper;
}

static GStrv
helper_command(const YoloGuest *guest, const char *helper, const char *verb, const char *source,
               const char *mountpoint)
{
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();

    g_strv_builder_add_many(command, helper, verb, "--source", source, "--mountpoint", mountpoint,
                            "--domain", guest->domain, NULL);
    if (guest->connect)
        g_strv_builder_add_many(command, "--connect", guest->connect, NULL);
    if (guest->network)
        g_strv_builder_add(command, "--network");
    for (char **path = guest->allow; path && *path; path++)
        g_strv_builder_add_many(command, "--allow", *path, NULL);
    return g_strv_builder_end(command);
}

static bool
prepare_domain(YoloGuest *guest, const char *source, const char *mountpoint, GError **error)
{
    g_autofree char *helper = find_helper(error);

    if (!helper)
        return false;

    g_auto(GStrv) list = helper_command(guest, helper, "list", source, mountpoint);
    g_autofree char *lines = yolo_run_program((const char *const *)list, error);
    if (!lines)
        return false;
    guest->paths = g_strsplit(g_strchomp(lines), "\n", -1);
    for (char **path = guest->paths; *path; path++) {
        g_autofree char *escaped = *path;

        *path = g_uri_unescape_string(escaped, NULL);
    }
    guest->command = helper_command(guest, helper, "boot", source, mountpoint);
    return true;
}

bool
yolo_guest_prepare(YoloGuest *guest, const char *mountpoint, char **extra, GError **error)
{
    g_autoptr(GVariant) reply =
        yolo_client_call(mountpoint, &(YoloRequest){.verb = YOLO_VERB_STATUS}, error);

    if (!reply)
        return false;

    const char *source;
    const char *root;
    if (!g_variant_lookup(reply, "source", "^&ay", &source) ||
        !g_variant_lookup(reply, "mountpoint", "^&ay", &root))
        return yolo_fail(error, "the daemon of %s does not name its source", mountpoint);
    if (!(guest->disk ? prepare_disk(guest, source, root, extra, error)
                      : prepare_domain(guest, source, root, error)))
        return false;
    return *guest->paths ||
           yolo_fail(error, "no disk or backing file of %s lies in %s; move its base image there",
                     guest->disk ? guest->disk : guest->domain, source);
}

void
yolo_guest_clear(YoloGuest *guest)
{
    g_free(guest->disk);
    g_free(guest->format);
    g_free(guest->qemu);
    g_free(guest->domain);
    g_free(guest->connect);
    g_strfreev(guest->allow);
    g_strfreev(guest->command);
    g_strfreev(guest->paths);
}
