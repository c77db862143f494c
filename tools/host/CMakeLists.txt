add_executable(umount-helper umount-helper.c)
set_target_properties(umount-helper PROPERTIES OUTPUT_NAME umount.fuse.yolofs)
target_link_libraries(umount-helper PRIVATE yolo-control)
