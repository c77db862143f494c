# yolo_unit_test(NAME LIBRARIES...) builds test-NAME.c and registers it as unit/NAME.
function(yolo_unit_test name)
    add_executable(test-${name} test-${name}.c)
    target_link_libraries(test-${name} PRIVATE yolo-base ${ARGN})
    set_target_properties(test-${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME unit/${name} COMMAND test-${name})
    set_tests_properties(unit/${name} PROPERTIES
        LABELS unit
        TIMEOUT 300
        ENVIRONMENT "G_SLICE=always-malloc;G_TEST_SRCDIR=${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()

add_library(test-support STATIC craft.c sample.c support.c)
target_link_libraries(test-support PUBLIC yolo-image PkgConfig::ZSTD PkgConfig::XXHASH)

yolo_unit_test(binding yolo-store)
yolo_unit_test(image-crafted test-support)
yolo_unit_test(image-damage test-support)
yolo_unit_test(image-golden test-support)
yolo_unit_test(image-replace test-support)
yolo_unit_test(image-round-trip test-support)
yolo_unit_test(map yolo-bind)
yolo_unit_test(overlay-options yolo-overlay)
yolo_unit_test(pool yolo-blocks)
yolo_unit_test(size)
yolo_unit_test(table)
yolo_unit_test(trace test-support)
yolo_unit_test(trace-text test-support)
yolo_unit_test(trace-times test-support)
