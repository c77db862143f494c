add_library(yolo-base STATIC descriptors.c error.c io.c listing.c memory.c privilege.c proc.c
            scratch.c size.c table.c thread.c)
target_include_directories(yolo-base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(yolo-base PUBLIC PkgConfig::GLIB Threads::Threads)
