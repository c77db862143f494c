#include "store/binding.h"

#include <string.h>

enum {
    FILE_NUMBER = 3,
    BLOCKS = 130,
    EPOCH = 7,
};

static YoloFingerprint
sample(void)
{
    YoloFingerprint fingerprint;

    memset(&fingerprint, 1, sizeof fingerprint);
    return fingerprint;
}

static void
test_only_the_blocks_that_were_set_are_equal(void)
{
    YoloFingerprint file = sample();
    g_autofree YoloBinding *binding = yolo_binding_new(FILE_NUMBER, BLOCKS, EPOCH, &file);

    for (uint32_t block = 0; block < BLOCKS; block += 3)
        yolo_binding_set_equal(binding, block);
    for (uint32_t block = 0; block < BLOCKS; block++)
        g_assert_cmpint(yolo_binding_is_equal(binding, block), ==, block % 3 == 0);
}

static void
test_it_applies_to_one_version_in_one_epoch_on_any_device(void)
{
    YoloFingerprint file = sample();
    g_autofree YoloBinding *binding = yolo_binding_new(FILE_NUMBER, BLOCKS, EPOCH, &file);

    g_assert_false(yolo_binding_applies(binding, EPOCH, &file));
    binding->state = YOLO_BINDING_KNOWN;
    g_assert_true(yolo_binding_applies(binding, EPOCH, &file));
    g_assert_false(yolo_binding_applies(binding, EPOCH + 1, &file));
    for (size_t byte = 0; byte < sizeof file; byte++) {
        YoloFingerprint other = file;
        bool in_device = byte - offsetof(YoloFingerprint, device) < sizeof file.device;

        ((uint8_t *)&other)[byte] ^= 1;
        g_assert_cmpint(yolo_binding_applies(binding, EPOCH, &other), ==, in_device);
    }
}

static void
test_a_damaged_or_foreign_record_fails_its_check(void)
{
    YoloFingerprint file = sample();
    g_autofree YoloBinding *binding = yolo_binding_new(FILE_NUMBER, BLOCKS, EPOCH, &file);
    size_t size = yolo_binding_size(BLOCKS);
    YoloDigest image = {{1}};
    YoloDigest other = {{2}};

    yolo_binding_seal(binding, size, &image);
    g_assert_true(yolo_binding_is_sealed(binding, size, &image, FILE_NUMBER));
    g_assert_false(yolo_binding_is_sealed(binding, size, &other, FILE_NUMBER));
    g_assert_false(yolo_binding_is_sealed(binding, size, &image, FILE_NUMBER + 1));
    for (size_t byte = offsetof(YoloBinding, checksum); byte < size; byte++) {
        ((uint8_t *)binding)[byte] ^= 1;
        g_assert_false(yolo_binding_is_sealed(binding, size, &image, FILE_NUMBER));
        ((uint8_t *)binding)[byte] ^= 1;
    }
}

int
main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/binding/blocks", test_only_the_blocks_that_were_set_are_equal);
    g_test_add_func("/binding/applies", test_it_applies_to_one_version_in_one_epoch_on_any_device);
    g_test_add_func("/binding/seal", test_a_damaged_or_foreign_record_fails_its_check);
    return g_test_run();
}
