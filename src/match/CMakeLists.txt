add_library(yolo-match STATIC
    signature.c
    targets.c)
target_link_libraries(yolo-match PUBLIC yolo-blocks)
