add_executable(yolofs keeper.c learning.c log.c main.c mount.c native_starts.c options.c refusals.c server.c
                      starts.c state.c status.c upgrade.c worker.c)
target_link_libraries(yolofs PRIVATE yolo-fs yolo-control yolo-recording)
