add_library(yolo-pins STATIC cgroups.c engine_paths.c extents.c layer_root.c locked_pages.c pins.c)
target_link_libraries(yolo-pins PUBLIC yolo-base)

add_library(yolo-overlay-options STATIC lowerdirs.c overlay_options.c)
target_link_libraries(yolo-overlay-options PUBLIC yolo-control)

add_library(yolo-recording STATIC elf_data.c namespaces.c overlay_monitor.c page_flags.c recording.c used_names.c used_pages.c)
target_link_libraries(yolo-recording PUBLIC yolo-overlay-options yolo-pins)
