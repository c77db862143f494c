/* First-read times: in a trace, through what is done to traces, and in a boot image. */
#include "craft.h"
#include "sample.h"
#include "trace/text.h"

#define THREE_BLOCKS "file 0 40960 0 a\nframe 3 1\nextent 0 3 0 0\n"
#define UNTIMED "-\t0\t12288\ta\n"

static void
add(YoloTrace *trace, const char *path, uint64_t block, uint32_t count)
{
    uint32_t file = 0;

    g_assert_true(yolo_trace_add_file(trace, path, &file, NULL));
    g_assert_true(yolo_trace_add_read(trace, file, block * BLOCK, count * BLOCK, NULL));
}

static void
add_at(YoloTrace *trace, uint32_t milliseconds, const char *path, uint64_t block, uint32_t count)
{
    add(trace, path, block, count);
    yolo_trace_add_moment(trace, (YoloMoment){UINT32_MAX, milliseconds});
}

static void
expect_times(const YoloTrace *trace, const char *expected)
{
    g_autofree char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);

    yolo_trace_print_times(trace, stream);
    g_assert_cmpint(fclose(stream), ==, 0);
    g_assert_cmpstr(text, ==, expected);
}

static YoloTrace *
new_boot(void)
{
    YoloTrace *trace = yolo_trace_new();

    add_at(trace, 0, "a", 0, 1);
    add_at(trace, 5, "b", 1, 1);
    add_at(trace, 9, "a", 0, 1);
    add_at(trace, 20, "a", 0, 3);
    add_at(trace, 1500, "a", 3, 2);
    return trace;
}

#define BOOT "0.000\t0\t4096\ta\n0.005\t4096\t4096\tb\n0.020\t4096\t8192\ta\n"
#define WHOLE_BOOT BOOT "1.500\t12288\t8192\ta\n"

static void
test_merge(void)
{
    g_autoptr(YoloTrace) boot = new_boot();
    g_autoptr(YoloTrace) other = yolo_trace_new();
    g_autoptr(YoloTrace) merged = yolo_trace_new();

    add_at(other, 7, "a", 4, 2);
    g_assert_true(yolo_trace_merge(merged, boot, NULL));
    expect_times(merged, WHOLE_BOOT);
    g_assert_true(yolo_trace_merge(merged, other, NULL));
    expect_times(merged, WHOLE_BOOT "-\t20480\t4096\ta\n");
}

static void
test_leaving_out(void)
{
    g_autoptr(YoloTrace) boot = new_boot();
    g_autoptr(YoloTrace) head = yolo_trace_head(boot, 5);
    g_autoptr(YoloTrace) kept = yolo_trace_new();

    expect_times(head, BOOT "1.500\t12288\t4096\ta\n");
    add(kept, "a", 0, 4);
    yolo_trace_copy_times(kept, boot);
    expect_times(kept, "0.000\t0\t4096\ta\n0.020\t4096\t8192\ta\n1.500\t12288\t4096\ta\n");
}

static void
test_times_from_a_spreadsheet(void)
{
    static const char text[] = "0\t0\t4096\ta\n0.5\t8192\t4096\ta\n2\t16384\t4096\ta\n"
                               "2.0625\t24576\t4096\ta\n";
    g_autoptr(YoloTrace) trace = yolo_trace_parse(text, strlen(text), NULL, NULL, NULL);

    expect_times(trace, "0.000\t0\t4096\ta\n0.500\t8192\t4096\ta\n2.000\t16384\t4096\ta\n"
                        "2.062\t24576\t4096\ta\n");
}

/* The steps are smaller than any that is kept, up to the latest time that there can be. */
static void
test_limit(void)
{
    g_autoptr(YoloTrace) trace = yolo_trace_new();
    uint64_t block = 0;
    size_t count = 0;

    for (uint64_t time = 0; time <= UINT32_MAX; time += 1 + time / 8192) {
        add_at(trace, (uint32_t)time, "a", block++, 1);

        const YoloMoment *moments = yolo_trace_moments(trace, &count);
        g_assert_cmpuint(time - moments[count - 1].milliseconds, <=, time / 1000);
    }
    g_assert_cmpuint(block, >, YOLO_MAX_MOMENTS);
    g_assert_cmpuint(count, <, YOLO_MAX_MOMENTS);
}

static void
expect_image(const Scratch *scratch, const char *expected)
{
    g_autoptr(YoloImage) image = yolo_image_open(scratch->fd, "a.yolo", NULL);

    g_assert_nonnull(image);

    g_autoptr(YoloTrace) trace = yolo_image_index_trace(yolo_image_index(image));
    expect_times(trace, expected);
}

static bool
read_pattern(void *context G_GNUC_UNUSED, uint32_t position, uint8_t *block,
             GError **error G_GNUC_UNUSED)
{
    fill_pattern(position, block);
    return true;
}

static void
test_round_trip(Scratch *scratch, G_GNUC_UNUSED gconstpointer data)
{
    g_autoptr(YoloTrace) boot = new_boot();
    YoloImageInput input = {boot, (uint64_t[]){9 * BLOCK, 9 * BLOCK}, read_pattern, NULL};

    g_assert_true(yolo_image_write(scratch->fd, "a.yolo", &input, NULL, NULL));
    expect_image(scratch, WHOLE_BOOT);
}

static void
test_crafted(Scratch *scratch, G_GNUC_UNUSED gconstpointer data)
{
    static const char *const cases[][2] = {
        {"time 1 3\ntime 1 40", "0.003\t0\t4096\ta\n0.043\t4096\t4096\ta\n-\t8192\t4096\ta\n"},
        {"", UNTIMED},
        {"time 2 0\ntime 2 1", UNTIMED},
        {"time 1 0\ntime 0 1", UNTIMED},
        {"time 1 1\ntime 1 0xffffffff", UNTIMED},
        {"time 1 1\npad 6 1", UNTIMED},
        {"time 1 1\ncount 6 0x20000001", UNTIMED},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *description = g_strconcat(THREE_BLOCKS, cases[i][0], NULL);
        g_autoptr(GBytes) bytes = craft_image(description);

        scratch_put(scratch, "a.yolo", bytes);
        expect_image(scratch, cases[i][1]);
    }
}

int
main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/times/a-merge-keeps-those-of-the-first-boot", test_merge);
    g_test_add_func("/times/blocks-keep-theirs-when-others-are-left-out", test_leaving_out);
    g_test_add_func("/times/spreadsheet", test_times_from_a_spreadsheet);
    g_test_add_func("/times/they-stay-precise-and-within-the-limit", test_limit);
    add_scratch_test("/times/an-image-keeps-them", test_round_trip, NULL);
    add_scratch_test("/times/wrong-ones-are-dropped-and-the-image-opens", test_crafted, NULL);
    return g_test_run();
}
