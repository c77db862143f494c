add_library(yolo-fs STATIC buffers.c caller.c dispatch.c fs.c handles.c lane.c layer_nodes.c
                           lookup.c nodes.c op_attributes.c op_directories.c op_names.c open_route.c op_open.c
                           op_read.c op_write.c op_xattrs.c pages.c passthrough.c push.c
                           recorder.c slots.c watch.c)
target_link_libraries(yolo-fs PUBLIC yolo-cache PkgConfig::FUSE)
