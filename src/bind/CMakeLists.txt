add_library(yolo-bind STATIC
    assume_unwritten.c
    bound_files.c
    events.c
    map.c
    opening.c
    retime.c
    snapshot.c)
target_link_libraries(yolo-bind PUBLIC yolo-blocks)
