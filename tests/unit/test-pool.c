#include "blocks/pool.h"
#include "trace/trace.h"

#include <string.h>

enum {
    CAPACITY = 64
};

static YoloPoolState state;
static YoloPool *pool;

static const uint8_t *
block_of(uint8_t byte)
{
    static uint8_t block[YOLO_BLOCK_SIZE];

    return memset(block, byte, sizeof block);
}

static void
release(uint32_t slot)
{
    _Atomic uint32_t slots[] = {slot};

    yolo_pool_release(pool, slots, 1);
}

static void
test_equal_blocks_are_held_once_until_the_last_release(void)
{
    uint32_t first = yolo_pool_put(pool, block_of(1));
    uint32_t other = yolo_pool_put(pool, block_of(2));

    g_assert_cmpuint(yolo_pool_put(pool, block_of(1)), ==, first);
    g_assert_cmpuint(yolo_pool_blocks(pool), ==, 2);
    release(first);
    g_assert_cmpmem(yolo_pool_block(pool, first), YOLO_BLOCK_SIZE, block_of(1), YOLO_BLOCK_SIZE);
    release(first);
    g_assert_cmpuint(yolo_pool_blocks(pool), ==, 1);
    g_assert_cmpmem(yolo_pool_block(pool, other), YOLO_BLOCK_SIZE, block_of(2), YOLO_BLOCK_SIZE);
    release(other);
}

static void
test_a_full_pool_takes_only_blocks_that_it_has(void)
{
    _Atomic uint32_t slots[CAPACITY];

    for (uint32_t i = 0; i < CAPACITY; i++) {
        slots[i] = yolo_pool_put(pool, block_of((uint8_t)(i + 1)));
        g_assert_cmpuint(slots[i], !=, YOLO_NO_SLOT);
    }
    g_assert_cmpuint(yolo_pool_put(pool, block_of(CAPACITY + 1)), ==, YOLO_NO_SLOT);
    g_assert_cmpuint(yolo_pool_put(pool, block_of(1)), ==, slots[0]);
    release(slots[0]);
    yolo_pool_release(pool, slots, CAPACITY);
    g_assert_cmpuint(yolo_pool_used(pool), ==, 0);
}

static void
test_pins_share_the_budget(void)
{
    yolo_pool_set_aside(pool, CAPACITY - 1);

    uint32_t slot = yolo_pool_put(pool, block_of(1));
    g_assert_cmpuint(slot, !=, YOLO_NO_SLOT);
    g_assert_cmpuint(yolo_pool_put(pool, block_of(2)), ==, YOLO_NO_SLOT);
    g_assert_cmpuint(yolo_pool_used(pool), ==, CAPACITY);
    release(slot);
    yolo_pool_set_aside(pool, 0);
}

int
main(int argc, char **argv)
{
    static YoloDescriptors *descriptors;

    g_test_init(&argc, &argv, NULL);
    descriptors = yolo_descriptors_new();
    g_assert_true(yolo_pool_create(&state, (uint64_t)CAPACITY * YOLO_BLOCK_SIZE, NULL));
    pool = yolo_pool_attach(&state, descriptors, NULL);
    g_assert_nonnull(pool);
    yolo_pool_settle(pool);
    g_test_add_func("/pool/equal-blocks", test_equal_blocks_are_held_once_until_the_last_release);
    g_test_add_func("/pool/full", test_a_full_pool_takes_only_blocks_that_it_has);
    g_test_add_func("/pool/pins", test_pins_share_the_budget);
    return g_test_run();
}
