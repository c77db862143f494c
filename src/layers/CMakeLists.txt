add_library(yolo-layers STATIC
    entry.c
    layers.c
    metadata.c)
target_link_libraries(yolo-layers PUBLIC yolo-bind)

add_library(yolo-overlay STATIC
    layer_root.c
    lowerdirs.c
    overlay_options.c)
target_link_libraries(yolo-overlay PUBLIC yolo-base)

add_library(yolo-pins STATIC
    pins/cgroups.c
    pins/engine_paths.c
    pins/extents.c
    pins/locked_pages.c
    pins/pins.c)
target_link_libraries(yolo-pins PUBLIC yolo-overlay)

add_library(yolo-recording STATIC
    recording/elf_data.c
    recording/namespaces.c
    recording/overlay_monitor.c
    recording/page_flags.c
    recording/recording.c
    recording/used_names.c
    recording/used_pages.c)
target_link_libraries(yolo-recording PUBLIC yolo-overlay yolo-trace)
