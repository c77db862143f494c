add_library(yolo-control STATIC
    client.c
    message.c
    socket.c)
target_link_libraries(yolo-control PUBLIC yolo-store)
