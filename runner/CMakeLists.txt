cmake_minimum_required(VERSION 3.20)
file(STRINGS ../ridgefuse/_version.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(ridgefuse VERSION ${version} LANGUAGES C)

set(RIDGEFUSE_CJSON_SOURCE "" CACHE PATH "A folder with cJSON.c and cJSON.h, to build in place of the system's")
option(BUILD_SHARED_LIBS "Build a shared library in place of a static one" OFF)
option(RIDGEFUSE_STRICT "Make warnings errors" OFF)

if(CMAKE_C_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "Bundles are little-endian, and the runner does not convert them.")
endif()
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)

if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
else()
  add_compile_definitions(_XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64)
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                      -Wformat=2 -Wvla $<$<BOOL:${RIDGEFUSE_STRICT}>:-Werror>)
endif()

# The program links the objects themselves, since it shares src/base/ and a shared library hides that.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(ridgefuse_objects OBJECT ${library_sources})
target_include_directories(ridgefuse_objects PUBLIC include src)
target_link_libraries(ridgefuse_objects PUBLIC ridgefuse_dependencies)
if(WIN32 AND BUILD_SHARED_LIBS)
  target_compile_definitions(ridgefuse_objects PRIVATE RF_EXPORTING)
endif()
foreach(probe loop subgroup shuffle matrix_float16 matrix_int8)
  embed_spirv(ridgefuse_objects "${PROJECT_SOURCE_DIR}/../ridgefuse/shaders/probe_${probe}.spv")
endforeach()

add_library(ridgefuse $<TARGET_OBJECTS:ridgefuse_objects> ${built_dependencies})
add_library(ridgefuse::ridgefuse ALIAS ridgefuse)
target_include_directories(ridgefuse INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ridgefuse PRIVATE ${linked_dependencies})
# Before version 1, each minor version may change the sizes of structs.
set_target_properties(ridgefuse PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

file(GLOB program_sources CONFIGURE_DEPENDS program/*.c)
add_executable(ridgefuse-run ${program_sources} ${built_dependencies})
target_link_libraries(ridgefuse-run PRIVATE ridgefuse_objects)

include(cmake/install.cmake)
