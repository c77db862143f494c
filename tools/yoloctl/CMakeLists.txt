add_executable(yoloctl binaries.c bypass.c capture.c child.c command.c ending.c images.c inspect.c main.c
                       port.c progress.c prometheus.c status.c trace.c upgrade.c verify.c)
target_link_libraries(yoloctl PRIVATE yolo-control PkgConfig::JSON)

# Boot images made without a mount, and guests that a capture boots by itself.
target_sources(yoloctl PRIVATE build.c family.c guest.c imports.c merge.c output.c ownership.c)
target_link_libraries(yoloctl PRIVATE yolo-chain)

# Boot images on their way between nodes.
target_sources(yoloctl PRIVATE parcel.c pull.c push.c registry.c skopeo.c)

add_library(yolo-chain STATIC chain.c qemu_img.c)
target_include_directories(yolo-chain INTERFACE .)
target_link_libraries(yolo-chain PUBLIC yolo-base PkgConfig::JSON)

target_sources(yoloctl PRIVATE doctor.c doctor/configs.c doctor/engines.c doctor/findings.c
                               doctor/host.c doctor/mounts.c doctor/namespaces.c doctor/stacks.c
                               doctor/store.c doctor/stranded.c mounted.c)
set_source_files_properties(doctor/host.c PROPERTIES
    COMPILE_DEFINITIONS YOLO_LIBFUSE_VERSION="${FUSE_VERSION}")
