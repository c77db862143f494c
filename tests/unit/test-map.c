/* Extent maps of random images, compared block by block with what the bindings allow. */
#include "bind/map.h"

enum {
    BLOCKS = 40,
    IMAGES = 2,
    ROUNDS = 200,
    SEED = 1,
};

/* An image of one file, which has an extent for each recorded block and none of them in RAM. */
typedef struct {
    YoloLoadedImage loaded;
    YoloLoadedFile file;
    YoloImageExtent extents[BLOCKS];
    _Atomic uint32_t slots[BLOCKS];
    bool serves[BLOCKS];
    uint32_t stored_as[BLOCKS];
} Image;

static void
fill_image(Image *image, GRand *random, const YoloFingerprint *fingerprint)
{
    image->loaded.references = 1;
    image->loaded.slots = image->slots;
    image->file.loaded = &image->loaded;
    image->file.extents = image->extents;
    image->file.binding = yolo_binding_new(0, BLOCKS, 1, fingerprint);
    for (uint32_t block = 0; block < BLOCKS; block++) {
        if (g_rand_boolean(random))
            continue;

        uint32_t stored = image->stored_as[block] = image->file.extent_count++;
        image->extents[stored] = (YoloImageExtent){.block = block, .count = 1, .stored = stored};
        image->serves[block] = g_rand_int_range(random, 0, 4) > 0;
        if (image->serves[block])
            yolo_binding_set_equal(image->file.binding, stored);
    }
}

static void
check_byte(const Image *images, const YoloSpan *run, uint64_t offset)
{
    uint64_t block = offset / YOLO_BLOCK_SIZE;
    const Image *image = (const Image *)run->loaded;

    if (!image) {
        for (int i = 0; i < IMAGES; i++)
            g_assert_false(images[i].serves[block]);
        return;
    }
    g_assert_true(image->serves[block]);
    g_assert_cmpuint(run->position + (offset - run->offset), ==,
                     (uint64_t)image->stored_as[block] * YOLO_BLOCK_SIZE +
                         offset % YOLO_BLOCK_SIZE);
}

static void
check_random_map(GRand *random)
{
    YoloFingerprint file = {.size =
                                (uint64_t)g_rand_int_range(random, 1, BLOCKS * YOLO_BLOCK_SIZE)};
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    Image images[IMAGES] = {0};

    for (int i = 0; i < IMAGES; i++) {
        fill_image(&images[i], random, &file);
        g_ptr_array_add(files, &images[i].file);
    }

    YoloMap *map = yolo_map_new(files, &file, 1, 1);
    for (uint64_t offset = g_rand_int(random) % file.size; offset < file.size;) {
        YoloSpan run = yolo_map_run(map, offset, file.size);
        uint64_t end = offset + run.length;

        g_assert_cmpuint(run.offset, ==, offset);
        g_assert_true(offset < end && end <= file.size);
        for (; offset < end; offset += YOLO_BLOCK_SIZE)
            check_byte(images, &run, offset);
        check_byte(images, &run, end - 1);
        offset = end;
    }
    g_assert_cmpuint(yolo_map_run(map, file.size, file.size + 1).length, ==, 0);
    yolo_map_unref(map);
    for (int i = 0; i < IMAGES; i++) {
        g_assert_cmpuint(images[i].loaded.references, ==, 1);
        g_free(images[i].file.binding);
    }
}

static void
test_hits_are_exactly_the_blocks_that_a_binding_allows(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);

    for (int round = 0; round < ROUNDS; round++)
        check_random_map(random);
}

int
main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/map/random", test_hits_are_exactly_the_blocks_that_a_binding_allows);
    return g_test_run();
}
