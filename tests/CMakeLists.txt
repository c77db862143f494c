file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
    get_filename_component(directory ${suite} DIRECTORY)
    add_subdirectory(${directory})
endforeach()

option(YOLO_FULL_TESTS "Run the slow tests too" OFF)
set(YOLO_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest")

# pytest.ini explains the markers.
set(pytest_options --quiet)
if(YOLO_SANITIZE MATCHES thread)
    list(APPEND pytest_options -m "threads and not plain")
elseif(YOLO_SANITIZE)
    list(APPEND pytest_options -m "not plain")
endif()
if(DEFINED YOLO_STATIC_RUNC AND NOT YOLO_STATIC_RUNC)
    list(APPEND pytest_options -k "not loads_no_library")
endif()
if(YOLO_FULL_TESTS)
    list(APPEND pytest_options --full)
endif()

# These take long.
set(slow_files capture_ending crash faults_store layers learning operations_sources property
               runc_bypass runc_overlays staleness staleness_binding threads travel upgrade)
list(TRANSFORM slow_files PREPEND fs/)

# Each test has its own time limit, so a file needs none.
foreach(label fs e2e)
    file(GLOB files CONFIGURE_DEPENDS ${label}/test_*.py)
    foreach(file IN LISTS files)
        get_filename_component(name ${file} NAME_WE)
        string(REGEX REPLACE "^test_" "${label}/" name ${name})
        add_test(NAME ${name} COMMAND ${YOLO_PYTHON} -m pytest ${pytest_options} ${file})
        set_tests_properties(${name} PROPERTIES
            LABELS ${label}
            WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
            ENVIRONMENT YOLO_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

        # Started first, so that none is left to run alone at the end.
        if(label STREQUAL e2e OR name IN_LIST slow_files)
            set_tests_properties(${name} PROPERTIES COST 1000)
        endif()
    endforeach()
endforeach()
