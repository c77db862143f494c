/* Forms of the mount table that depend on the kernel and its security module. */
#include "layers/overlay_options.h"

static void
check(const char *shown, const char *expected, bool is_volatile)
{
    g_autofree char *line =
        g_strconcat("9 1 0:50 / /r rw,relatime - overlay overlay ", shown, NULL);
    g_autoptr(GPtrArray) table = yolo_mount_table_parse(line);
    YoloMountEntry *entry = table->pdata[0];
    YoloOverlayOptions options = {0};

    yolo_overlay_options_parse(&options, entry, entry->options);

    g_autofree char *text = yolo_overlay_options_format(&options, options.lower, false);
    g_assert_cmpstr(text, ==, expected);
    g_assert_cmpint(options.is_volatile, ==, is_volatile);
    yolo_overlay_options_clear(&options);
}

static void
test_selinux_context_keeps_its_commas(void)
{
    check("rw,context=\"u:r:t:s0:c1,ro\",seclabel,lowerdir=/a:/b",
          "lowerdir=/a:/b,context=\"u:r:t:s0:c1,ro\"", false);
}

static void
test_layers_given_one_by_one_have_no_escapes(void)
{
    check("ro,lowerdir+=/a:b,lowerdir+=/c\\134d\\054e", "lowerdir=/a\\:b:/c\\\\d\\,e", false);
}

static void
test_volatile_has_two_spellings(void)
{
    check("rw,lowerdir=a,upperdir=u,workdir=w,volatile", "lowerdir=a,upperdir=u,workdir=w,volatile",
          true);
    check("rw,lowerdir=a,upperdir=u,workdir=w,fsync=volatile",
          "lowerdir=a,upperdir=u,workdir=w,fsync=volatile", true);
}

int
main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/overlay-options/selinux", test_selinux_context_keeps_its_commas);
    g_test_add_func("/overlay-options/one-by-one", test_layers_given_one_by_one_have_no_escapes);
    g_test_add_func("/overlay-options/volatile", test_volatile_has_two_spellings);
    return g_test_run();
}
