# Runs in cpack. Debian requires a maintainer, and these packages are maintained by whoever builds
# them: DEBFULLNAME and DEBEMAIL, as for Debian's own tools, or else the login on the build host.
execute_process(COMMAND id -un OUTPUT_VARIABLE login OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_host_system_information(RESULT host QUERY HOSTNAME)
set(name "${login}")
set(address "${login}@${host}")

if("$ENV{DEBEMAIL}" MATCHES "^(.*[^ ]) +<(.+)>$")
    set(name "${CMAKE_MATCH_1}")
    set(address "${CMAKE_MATCH_2}")
elseif(NOT "$ENV{DEBEMAIL}" STREQUAL "")
    set(address "$ENV{DEBEMAIL}")
endif()
if(NOT "$ENV{DEBFULLNAME}" STREQUAL "")
    set(name "$ENV{DEBFULLNAME}")
endif()
set(CPACK_PACKAGE_CONTACT "${name} <${address}>")
