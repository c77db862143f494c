add_library(yolo-blocks STATIC
    frames.c
    loaded_image.c
    pool.c)
target_link_libraries(yolo-blocks PUBLIC yolo-store)
